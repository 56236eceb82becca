# Table V: no object query.
_base_ = ["varc_fixed_evidence.py"]
work_dir = "work_dirs/omniact3d_ablations/varc_no_query"

model = dict(varc=dict(fixed_evidence=False, use_query=False))
