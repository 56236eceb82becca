_base_ = ["erp.py"]

class_names = ["pedestrian"]
dataset = dict(
    data_root="data/jrdb",
    metainfo=dict(classes=class_names),
    remedy="Make it with `panoomni convert jrdb --root-path FOLDER`; see data/README.md.",
)
train_dataloader = dict(dataset=dict(dataset, ann_file="jrdb_infos_train.pkl"))
val_dataloader = dict(dataset=dict(dataset, ann_file="jrdb_infos_val.pkl"))
test_dataloader = dict(dataset=dict(dataset, ann_file="jrdb_infos_val.pkl"))
del dataset

val_evaluator = dict(max_range_m=25, range_bands_m=[(0, 5), (5, 10), (10, 25)])
test_evaluator = dict(val_evaluator)
