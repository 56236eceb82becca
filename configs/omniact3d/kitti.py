# Real street panoramas warped from KITTI. The schedule suits a few hundred frames on a CPU.
_base_ = [
    "../_base_/models/omniact3d.py",
    "../_base_/datasets/kitti.py",
    "../_base_/schedules/omniact3d_stages.py",
    "../_base_/runtime.py",
]
work_dir = "work_dirs/omniact3d_kitti"

model = dict(
    detector=dict(classes=_base_.class_names, dropout=0.3),
    erga=dict(bottleneck=64),
    varc=dict(hidden_dim=128, dropout=0.3),
    aghe=dict(crop_px=112, hidden_dim=256, dropout=0.3, cached_jitters=1),
    cache=dict(max_gb=10, variants=2),
)

train_cfg = dict(max_epochs=4)
stages = dict(
    detector=dict(train_cfg=dict(max_epochs=10), optim_wrapper=dict(optimizer=dict(lr=1e-3))),
    aghe=dict(train_cfg=dict(max_epochs=12), optim_wrapper=dict(optimizer=dict(lr=1e-3))),
)
