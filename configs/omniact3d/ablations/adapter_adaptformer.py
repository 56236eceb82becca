# Table III: AdaptFormer's branch.
_base_ = ["adapter_mlp.py"]
work_dir = "work_dirs/omniact3d_ablations/adapter_adaptformer"

model = dict(erga=dict(type="AdaptFormerAdapter"))
