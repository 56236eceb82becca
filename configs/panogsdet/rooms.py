# The shipped weights: rendered rooms, with depth from DINOv2. It is meant for one GPU.
_base_ = [
    "../_base_/models/panogsdet.py",
    "../_base_/datasets/rendered_rooms.py",
    "../_base_/schedules/panogsdet_stages.py",
    "../_base_/runtime.py",
]
work_dir = "work_dirs/panogsdet_rooms"

model = dict(
    detector=dict(classes=_base_.class_names, voxel_m=0.08),
    train_cfg=dict(given_share=0.25),  # so that the same weights serve `detect --depth`
)
train_pipeline = [*_base_.train_pipeline[:-1], dict(type="ERPRandomBlackout", prob=0.15), dict(type="PackERPInputs")]
train_dataloader = dict(batch_size=8, num_workers=8, persistent_workers=True, dataset=dict(pipeline=train_pipeline))
test_evaluator = [dict(type="PanoIndoorMetric"), dict(type="PanoDepthMetric")]

train_cfg = dict(max_epochs=8, val_interval=100)
auto_scale_lr = dict(base_batch_size=8)
stages = dict(depth=dict(train_cfg=dict(max_epochs=12), optim_wrapper=dict(optimizer=dict(lr=1e-3))))
