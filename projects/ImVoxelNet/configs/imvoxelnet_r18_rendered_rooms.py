# ImVoxelNet's row in docs/benchmark.md, shrunk to train on a CPU.
_base_ = [
    "_base_/imvoxelnet.py",
    "../../../configs/_base_/datasets/benchmark_rooms.py",
    "../../../configs/_base_/runtime.py",
]
work_dir = "work_dirs/benchmark/imvoxelnet"

prior_generator = dict(ranges=[[-4.8, -4.8, -1.92, 4.8, 4.8, 0.96]])  # in voxels of 0.24 m
model = dict(
    backbone=dict(depth=18, frozen_stages=2, init_cfg=dict(checkpoint="hf://timm/resnet18.a1_in1k")),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=32),
    neck_3d=dict(in_channels=32, out_channels=32),
    bbox_head=dict(n_classes=len(_base_.class_names), n_channels=32, prior_generator=prior_generator),
    prior_generator=prior_generator,
    n_voxels=[40, 40, 12],
)
del prior_generator

test_pipeline = [dict(type="LoadERPImage"), dict(type="ERPResize", image_size=(384, 768)), dict(type="PackERPInputs")]
train_pipeline = [*test_pipeline[:2], *_base_.train_pipeline[2:]]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

runner_type = "PanoRunner"
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=2)
test_cfg = dict(type="TestLoop")
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.2))),
    clip_grad=dict(max_norm=35),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=True, convert_to_iter_based=True),
]
auto_scale_lr = dict(enable=False, base_batch_size=1)
custom_hooks = [dict(type="CPUBfloat16Hook", parts=["backbone", "neck", "neck_3d"])]
