# ImVoxelNet's published sizes and schedule. It has not been trained.
_base_ = [
    "_base_/imvoxelnet.py",
    "../../../configs/_base_/datasets/structured3d.py",
    "../../../configs/_base_/runtime.py",
]
work_dir = "work_dirs/imvoxelnet_structured3d"

model = dict(bbox_head=dict(n_classes=len(_base_.class_names)))
test_pipeline = [dict(type="LoadERPImage"), dict(type="ERPResize", image_size=(512, 1024)), dict(type="PackERPInputs")]
train_pipeline = [*test_pipeline[:2], *_base_.train_pipeline[2:]]
train_dataloader = dict(batch_size=2, num_workers=4, dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

runner_type = "PanoRunner"
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=12)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=1e-4),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1))),
    clip_grad=dict(max_norm=35),
)
param_scheduler = [dict(type="MultiStepLR", milestones=[8, 11], gamma=0.1, by_epoch=True)]
auto_scale_lr = dict(enable=False, base_batch_size=8)
