# The shipped weights: the same rooms and detector as rooms_cpu.py, with the range predicted from DINOv2.
_base_ = ["rooms_cpu.py"]
work_dir = "work_dirs/panogsdet_rooms"

model = dict(
    depth=dict(hidden_dim=128),
    range_source="predicted",
    train_cfg=dict(given_share=0.25),  # so that the same weights serve `detect --depth`
)
train_pipeline = [*_base_.train_pipeline[:-1], dict(type="ERPRandomBlackout"), dict(type="PackERPInputs")]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline, variants=2))
stages = dict(
    _delete_=True,
    depth=dict(
        val_evaluator=dict(type="PanoDepthMetric"),
        test_evaluator=[dict(type="PanoDepthMetric")],
        train_cfg=dict(max_epochs=5, val_interval=5),
        optim_wrapper=dict(optimizer=dict(lr=1e-3)),
    ),
    detector=dict(),
)
train_cfg = dict(max_epochs=2, val_interval=2)
test_evaluator = [dict(type="PanoIndoorMetric"), dict(type="PanoDepthMetric")]
randomness = dict(seed=1)
