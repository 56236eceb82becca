class_names = ["car", "pedestrian", "cyclist"]
dataset = dict(
    type="ERPDataset",
    data_root="data/kitti",
    metainfo=dict(classes=class_names),
    remedy="Make it with `tools/create_data.py kitti --root-path KITTI_FOLDER`; see data/README.md.",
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
    dataset=dict(**dataset, ann_file="kitti_infos_train.pkl", pipeline=train_pipeline),
)
# Checkpoints are chosen on drives held out of the training frames. Only tools/test.py sees the validation frames.
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(**dataset, ann_file="kitti_infos_holdout.pkl", pipeline=test_pipeline, test_mode=True),
)
test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader["dataset"], ann_file="kitti_infos_val.pkl"))
del dataset

val_evaluator = dict(type="PanoNuScenesMetric", max_range_m=40, range_bands_m=[(0, 15), (15, 30), (30, 40)])
test_evaluator = val_evaluator
