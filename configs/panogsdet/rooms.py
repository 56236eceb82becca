# The shipped weights, which need a GPU to train. On a CPU, start from custom.py, which keeps their depth network.
_base_ = [
    "../_base_/models/panogsdet_shipped.py",
    "../_base_/datasets/rendered_rooms.py",
    "../_base_/schedules/panogsdet_stages.py",
    "../_base_/runtime.py",
]
work_dir = "work_dirs/panogsdet_rooms"

offsets = [0.02, -0.07, 0.55, 0.44, 0.46, -0.18, -1.17, 0.06, 0.06, -0.15, 0.0]
model = dict(
    detector=dict(classes=_base_.class_names),
    # The true range is given at times, so that the same weights serve `detect --depth`.
    train_cfg=dict(given_share=0.15, range_error=0.05),
    # tools/reproduce/calibrate_rooms.py fitted these to the shipped weights. Their range_scale suits only photos.
    test_cfg=dict(
        score_thr=0.0,
        review=dict(
            slope=3.12,
            bias=0.23,
            inside_weight=1.05,
            class_offsets=dict(zip(_base_.class_names, offsets, strict=True)),
        ),
    ),
)
train_pipeline = [
    dict(type="LoadERPImage"),
    dict(type="LoadERPMaps", nyu40=True),
    dict(type="ERPColourJitter"),
    dict(type="mmcv.RandomApply", transforms=dict(type="ERPHarshCamera"), prob=0.15),
    dict(type="ERPRandomSoften"),
    dict(type="ERPRandomMirror"),
    dict(type="ERPRandomRoll"),
    dict(type="ERPRandomBlackout"),
    dict(type="PackERPInputs"),
]


def rooms(*tags, dataset=_base_.train_dataloader.dataset, pipeline=train_pipeline):
    dataset = dict(dataset, remedy="Make it with `tools/reproduce/render.sh many-rooms`.")
    parts = [dict(dataset, pipeline=pipeline, data_root=f"data/rendered-rooms{tag}") for tag in tags]
    return dict(_delete_=True, type="ConcatDataset", datasets=parts)


# The depth network never sees the last set, so the detector meets the errors that it makes in a new room.
train_dataloader = dict(
    batch_size=8,
    num_workers=4,
    pin_memory=True,
    sampler=dict(type="InfiniteSampler"),
    dataset=rooms("", "-heights", "-unseen", "-unseen"),
)
test_evaluator = [dict(type="PanoIndoorMetric"), dict(type="PanoDepthMetric"), dict(type="PanoLayoutMetric")]
val_evaluator = list(test_evaluator)

train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=2100, val_interval=700)
optim_wrapper = dict(optimizer=dict(type="MuonAdamW"))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=150),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=700))
log_processor = dict(by_epoch=False)
auto_scale_lr = dict(base_batch_size=8)
stages = dict(
    depth=dict(
        train_dataloader=dict(batch_size=16, num_workers=6, dataset=rooms("", "-heights")),
        train_cfg=dict(max_iters=2500),
        val_evaluator=test_evaluator[1:],
        test_evaluator=test_evaluator[1:],
        optim_wrapper=dict(optimizer=dict(lr=1.5e-3), clip_grad=dict(max_norm=1)),
        auto_scale_lr=dict(base_batch_size=16),
    ),
)
randomness = dict(seed=1)
del offsets, rooms
