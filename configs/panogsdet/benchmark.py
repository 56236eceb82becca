# PanoGSDet's row in docs/benchmark.md: a small detector behind the shipped depth network, which stays frozen.
_base_ = [
    "../_base_/models/panogsdet_shipped.py",
    "../_base_/datasets/benchmark_rooms.py",
    "../_base_/schedules/panogsdet_stages.py",
    "../_base_/runtime.py",
]
work_dir = "work_dirs/panogsdet_benchmark"

model = dict(
    depth_from="panogsdet",
    detector=dict(
        classes=_base_.class_names,
        lifting=dict(grid_rows=64, dim=32),
        blocks=dict(voxel_m=0.12),
        splat_loss=dict(face_px=32),
        head=dict(dim=64),
    ),
    cache=dict(max_gb=10),
)
train_dataloader = dict(dataset=dict(variants=1))
train_cfg = dict(max_epochs=2)
val_cfg = None
stages = dict(depth=None)
auto_scale_lr = dict(base_batch_size=1)
