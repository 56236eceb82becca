# FCOS3D's schedule for nuScenes, for four GPUs with two panoramas each.
_base_ = ["mmdet3d::_base_/schedules/mmdet-schedule-1x.py"]

runner_type = "PanoRunner"
optim_wrapper = dict(
    optimizer=dict(lr=0.001),  # mmdet3d has 0.002 for a batch of 16
    paramwise_cfg=dict(bias_lr_mult=2.0, bias_decay_mult=0.0),
    clip_grad=dict(max_norm=35),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, by_epoch=False, end=500),
    dict(type="MultiStepLR", milestones=[8, 11], gamma=0.1),
]
auto_scale_lr = dict(base_batch_size=8)
