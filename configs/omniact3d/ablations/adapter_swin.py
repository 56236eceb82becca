# Table III: PanoSwin-style windows.
_base_ = ["adapter_mlp.py"]
work_dir = "work_dirs/omniact3d_ablations/adapter_swin"

model = dict(erga=dict(type="PanoSwinAdapter"))
