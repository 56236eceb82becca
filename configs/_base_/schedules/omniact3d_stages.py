runner_type = "StagedRunner"
# The parts to train. Each entry holds what its stage changes in the rest of the config.
stages = dict(detector=dict(), erga=dict(), varc=dict(), aghe=dict())

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=12, val_interval=1)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=2e-4, weight_decay=0.01),
    clip_grad=dict(max_norm=10),
)
# With no end given, the cosine spans each stage's own epochs.
param_scheduler = [dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=True, convert_to_iter_based=True)]
auto_scale_lr = dict(enable=False, base_batch_size=2)
