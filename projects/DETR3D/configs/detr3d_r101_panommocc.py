# DETR3D at its published sizes. It has not been trained.
_base_ = [
    "_base_/detr3d.py",
    "_base_/schedule.py",
    "../../../configs/_base_/datasets/panommocc.py",
    "../../../configs/_base_/runtime.py",
]
custom_imports = dict(imports=["panoomni.plugin", "panoomni_detr3d"])
work_dir = "work_dirs/detr3d_panommocc"

model = dict(bbox_head=dict(num_classes=len(_base_.class_names), max_range_m=25.6, start_z_m=0.3))
test_pipeline = [dict(type="LoadERPImage"), dict(type="ERPResize", image_size=(512, 2560)), dict(type="PackERPInputs")]
train_pipeline = [*test_pipeline[:2], *_base_.train_pipeline[1:]]
train_dataloader = dict(batch_size=2, num_workers=4, dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
