# BEVDet at its published sizes. It has not been trained.
_base_ = [
    "_base_/bevdet.py",
    "_base_/schedule.py",
    "../../../configs/_base_/datasets/panommocc.py",
    "../../../configs/_base_/runtime.py",
]
custom_imports = dict(imports=["panoomni.plugin", "panoomni_bevdet"])
work_dir = "work_dirs/bevdet_panommocc"

model = dict(
    view_transformer=dict(cell_m=0.4, z_range_m=(-2, 3), range_bins_m=(0.5, 30, 0.5)),  # for a low rig, scored to 20 m
    bbox_head=dict(tasks=[dict(class_names=[name]) for name in _base_.class_names]),
)
test_pipeline = [dict(type="LoadERPImage"), dict(type="ERPResize", image_size=(512, 2560)), dict(type="PackERPInputs")]
train_pipeline = [*test_pipeline[:2], *_base_.train_pipeline[1:]]
train_dataloader = dict(batch_size=4, num_workers=4, dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
