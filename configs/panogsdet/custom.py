# Your own rooms, labelled with boxes alone: see docs/own-data.md. Depth comes from the shipped network.
_base_ = [
    "../_base_/models/panogsdet_shipped.py",
    "../_base_/datasets/custom.py",
    "../_base_/schedules/panogsdet_stages.py",
    "../_base_/runtime.py",
]
work_dir = "work_dirs/panogsdet_custom"

model = dict(
    # The classes. A runner reads them from train_dataloader, and `init_model` from this file.
    from_labels="data/custom/custom_infos_train.pkl",
    # Smaller than the shipped detector, so that it trains on a CPU.
    detector=dict(
        lifting=dict(grid_rows=72, dim=48),
        blocks=dict(voxel_m=0.12),
        splat_loss=dict(face_px=36),
        head=dict(dim=64),
    ),
    depth_from="panogsdet",
    test_cfg=dict(range_scale=1.15),  # as the shipped model has for photographs; for rendered rooms, make it 1
    cache=dict(max_gb=10),
)
train_dataloader = dict(batch_size=2, dataset=dict(variants=2))
val_evaluator = dict(_delete_=True, type="PanoIndoorMetric")
test_evaluator = dict(_delete_=True, type="PanoIndoorMetric")
train_cfg = dict(val_interval=4)
