class_names = ["cart", "kiosk", "bench"]
dataset = dict(
    type="ShapesDataset",
    data_root="data/shapes",
    metainfo=dict(classes=class_names),
)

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
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(**dataset, ann_file="shapes_infos_train.pkl", pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(**dataset, ann_file="shapes_infos_holdout.pkl", pipeline=test_pipeline, test_mode=True),
)
test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader["dataset"], ann_file="shapes_infos_val.pkl"))
del dataset

val_evaluator = dict(type="PanoNuScenesMetric", max_range_m=20, range_bands_m=[(0, 6), (6, 20)])
test_evaluator = val_evaluator
