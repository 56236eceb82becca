# Your own rooms, labelled with boxes alone: see docs/own-data.md. Depth comes from the shipped network.
_base_ = [
    "../_base_/models/panogsdet.py",
    "../_base_/datasets/custom.py",
    "../_base_/schedules/panogsdet_stages.py",
    "../_base_/runtime.py",
]
work_dir = "work_dirs/panogsdet_custom"

model = dict(
    from_labels=True,  # the classes
    depth=dict(token_rows=20, hidden_dim=128),
    detector=dict(grid_rows=72, voxel_m=0.12, face_px=36, dim=48, head_dim=64),
    depth_from="panogsdet",
    test_cfg=dict(steady_roll=True),
    cache=dict(max_gb=10),
)
train_dataloader = dict(batch_size=2, dataset=dict(variants=2))
val_evaluator = dict(_delete_=True, type="PanoIndoorMetric")
test_evaluator = dict(_delete_=True, type="PanoIndoorMetric")
train_cfg = dict(val_interval=4)
