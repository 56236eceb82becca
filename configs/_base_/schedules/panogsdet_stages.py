runner_type = "StagedRunner"
# The parts to train. Each entry holds what its stage changes in the rest of the config.
stages = dict(
    depth=dict(val_evaluator=dict(type="PanoDepthMetric"), test_evaluator=dict(type="PanoDepthMetric")),
    detector=dict(),
)

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=12, val_interval=1)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05),
    clip_grad=dict(max_norm=10),
)
# With no end given, the cosine spans each stage's own epochs.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=True, convert_to_iter_based=True),
]
auto_scale_lr = dict(enable=False, base_batch_size=4)
