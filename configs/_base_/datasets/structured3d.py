_base_ = ["erp.py"]

class_names = ["bed", "chair", "sofa", "table", "desk", "dresser", "cabinet", "fridge", "sink", "lamp", "bathtub"]
train_pipeline = [dict(type="LoadERPImage"), dict(type="LoadERPMaps"), *_base_.train_pipeline[1:]]
dataset = dict(type="Structured3DDataset", data_root="data/structured3d", metainfo=dict(classes=class_names))
train_dataloader = dict(dataset=dict(dataset, ann_file="structured3d_infos_train.pkl", pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(dataset, ann_file="structured3d_infos_val.pkl"))
test_dataloader = dict(dataset=dict(dataset, ann_file="structured3d_infos_test.pkl"))
del dataset

# Its boxes do not tell front from back reliably.
val_evaluator = dict(max_range_m=20, half_turn_classes=class_names)
test_evaluator = dict(val_evaluator)
