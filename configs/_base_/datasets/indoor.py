# What PanoGSDet's datasets share: depth and semantic maps in every split, and AP by 3D IoU.
_base_ = ["erp.py"]

class_names = ["bed", "chair", "sofa", "table", "desk", "dresser", "cabinet", "fridge", "sink", "lamp", "bathtub"]
train_pipeline = [dict(type="LoadERPImage"), dict(type="LoadERPMaps"), *_base_.train_pipeline[1:]]
test_pipeline = [dict(type="LoadERPImage"), dict(type="LoadERPMaps"), dict(type="PackERPInputs")]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline, metainfo=dict(classes=class_names)))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline, metainfo=dict(classes=class_names)))
test_dataloader = dict(val_dataloader)
val_evaluator = dict(type="PanoIndoorMetric")
test_evaluator = dict(type="PanoIndoorMetric")
