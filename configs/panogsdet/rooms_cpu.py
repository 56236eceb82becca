# Rendered rooms with their true depth, on two cores: a coarse grid of Gaussians, and cached features.
_base_ = [
    "../_base_/models/panogsdet.py",
    "../_base_/datasets/rendered_rooms.py",
    "../_base_/schedules/panogsdet_stages.py",
    "../_base_/runtime.py",
]
work_dir = "work_dirs/panogsdet_rooms_cpu"

model = dict(
    depth=dict(token_rows=16),
    detector=dict(classes=_base_.class_names, grid_rows=72, voxel_m=0.12, face_px=36, dim=48, head_dim=64),
    range_source="given",
    cache=dict(max_gb=10),
)
stages = dict(depth=None)
train_dataloader = dict(batch_size=2, num_workers=0, dataset=dict(variants=1))
val_dataloader = dict(num_workers=0)
test_dataloader = dict(num_workers=0)
train_cfg = dict(max_epochs=3)
