# Stock FCOS3D on pinhole views of PanoMMOcc. It has not been trained, and has run only on a rendered stand-in.
_base_ = [
    "../../FCOS3D/configs/_base_/fcos3d_r101.py",
    "../../FCOS3D/configs/_base_/schedule.py",
    "../../../configs/_base_/datasets/panommocc.py",
    "../../../configs/_base_/runtime.py",
]
work_dir = "work_dirs/pinholeviews_panommocc"

model = dict(_delete_=True, type="PinholeViews", detector=_base_.model)
model["detector"].bbox_head.num_classes = len(_base_.class_names)

# About as many pixels in all as the 2480 x 512 of OmniAct3D's paper, from 38 degrees above the horizon to 28 below.
views = dict(type="PackPinholeViews", image_size=(448, 480), views=6, fov_deg=70, horizon=0.6)
train_pipeline = [*_base_.train_pipeline[:-1], views]
test_pipeline = [*_base_.test_pipeline[:-1], views]
del views
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(val_dataloader)
