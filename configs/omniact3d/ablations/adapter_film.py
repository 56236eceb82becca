# Table III: Ray-FiLM alone.
_base_ = ["adapter_mlp.py"]
work_dir = "work_dirs/omniact3d_ablations/adapter_film"

model = dict(erga=dict(type="ERGARay", mixer_blocks=0))
