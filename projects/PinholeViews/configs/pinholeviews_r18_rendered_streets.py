# The pinhole protocol's row in docs/benchmark.md: the small FCOS3D with its stock head, on six views.
_base_ = [
    "../../FCOS3D/configs/_base_/fcos3d_r18.py",
    "../../../configs/_base_/datasets/benchmark_streets.py",
    "../../../configs/_base_/runtime.py",
]
work_dir = "work_dirs/benchmark/pinholeviews"

model = dict(_delete_=True, type="PinholeViews", detector=_base_.model)
custom_hooks = [dict(type="CPUBfloat16Hook", parts=[f"detector.{name}" for name in ("backbone", "neck", "bbox_head")])]

# The views are cut from the panorama that the other rows read, and have as many pixels in all.
views = dict(type="PackPinholeViews", image_size=(192, 288), views=6, fov_deg=70, horizon=0.3)
train_dataloader = dict(dataset=dict(pipeline=[*_base_.train_pipeline[:-1], views]))
test_dataloader = dict(dataset=dict(pipeline=[*_base_.test_pipeline[:-1], views]))
del views
