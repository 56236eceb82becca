# What every dataset shares. Each sets its type, folder and info files.
train_pipeline = [
    dict(type="LoadERPImage"),
    dict(type="ERPColourJitter"),
    dict(type="ERPRandomMirror"),
    dict(type="ERPRandomRoll"),
    dict(type="PackERPInputs"),
]
test_pipeline = [dict(type="LoadERPImage"), dict(type="PackERPInputs")]

train_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="ERPDataset", pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="ERPDataset", pipeline=test_pipeline, test_mode=True),
)
test_dataloader = dict(val_dataloader)
val_evaluator = dict(type="PanoNuScenesMetric")
test_evaluator = dict(type="PanoNuScenesMetric")
