# The shipped weights: every module behind the frozen geometry branch of geometry.py, on rendered streets and rooms.
_base_ = [
    "../_base_/models/omniact3d_geometry.py",
    "../_base_/datasets/rendered_mix.py",
    "../_base_/schedules/omniact3d_stages.py",
    "../_base_/runtime.py",
]
work_dir = "work_dirs/omniact3d_shipped"

class_names = _base_.class_names
model = dict(
    detector=dict(
        classes=class_names,
        riders="cyclist",
        heads=dict(train_proposals="labels", occlusion=True),
    ),
    erga=dict(bottleneck=48),
    varc=dict(hidden_dim=128, hard_direction=False),
    # The two noises were chosen on KITTI's training frames.
    fusion=dict(corrects_lift=False, unfamiliar_noise=0.09, unfamiliar_bias=0.15),
    aghe=dict(
        crop_px=168,
        hidden_dim=256,
        dropout=0.5,
        refit=True,
        min_score=0.4,
        skip_labels=[class_names.index("toilet"), class_names.index("tv")],  # rendered rooms do not label them
    ),
    test_cfg=dict(score_thr=0.002, calibration=(2.0, -0.35)),  # fitted on 160 of KITTI's training frames
    cache=dict(max_gb=30, jitters=1),
    frozen_bfloat16=True,
)


harsh = [dict(type=name) for name in ("LoadERPImage", "ERPHarshCamera", "PackERPInputs")]
scenes = dict(_base_.scenes, harsh=dict(_base_.scenes.street, pipeline=harsh))


def first(**counts):
    return dict(dataset=dict(datasets=[dict(scenes[name], indices=count) for name, count in counts.items()]))


train_dataloader = first(street=400, car=500, low=500, sphere=100, rooms=200)
val_cfg = None
train_cfg = dict(max_epochs=2)
optim_wrapper = dict(optimizer=dict(lr=2e-3, weight_decay=0.05), clip_grad=dict(max_norm=1))
stages = dict(
    _delete_=True,
    erga=dict(),
    varc=dict(),
    # The lift's errors are those of the 2D detector's rectangles, so this stage needs the real ones.
    fusion=dict(
        model=dict(detector=dict(heads=dict(train_proposals="detections"))),
        train_dataloader=first(street=100, car=80, rooms=40),
        train_cfg=dict(max_epochs=4),
    ),
    aghe=dict(
        train_dataloader=dict(first(street=400, harsh=400, car=100, low=100, rooms=400), batch_size=2),
        train_cfg=dict(max_epochs=6),
        optim_wrapper=dict(optimizer=dict(weight_decay=0.3)),
    ),
)
del first
