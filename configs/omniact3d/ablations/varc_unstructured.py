# Table V: plain regression in place of the structured action.
_base_ = ["varc_fixed_evidence.py"]
work_dir = "work_dirs/omniact3d_ablations/varc_unstructured"

model = dict(varc=dict(fixed_evidence=False, structured=False))
