# PGD at its published size on Spheriverse. It has not been trained, and has run only on a rendered stand-in.
_base_ = [
    "_base_/pgd_r101.py",
    "../../FCOS3D/configs/_base_/schedule.py",
    "../../../configs/_base_/datasets/spheriverse.py",
    "../../../configs/_base_/runtime.py",
]
work_dir = "work_dirs/pgd_spheriverse"

model = dict(bbox_head=dict(num_classes=len(_base_.class_names)))

resize = dict(type="ERPResize", image_size=(512, 2480))  # as in OmniAct3D's paper
test_pipeline = [_base_.test_pipeline[0], resize, _base_.test_pipeline[-1]]
train_pipeline = [*test_pipeline[:2], *_base_.train_pipeline[1:]]
del resize
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(val_dataloader)
