_base_ = ["erp.py"]

class_names = ["cart", "kiosk", "pew"]
dataset = dict(type="ShapesDataset", data_root="data/shapes", metainfo=dict(classes=class_names))
train_dataloader = dict(dataset=dict(dataset, ann_file="shapes_infos_train.pkl"))
val_dataloader = dict(dataset=dict(dataset, ann_file="shapes_infos_val.pkl"))
test_dataloader = dict(dataset=dict(dataset, ann_file="shapes_infos_test.pkl"))
del dataset

val_evaluator = dict(max_range_m=20, range_bands_m=[(0, 6), (6, 20)])
test_evaluator = dict(val_evaluator)
