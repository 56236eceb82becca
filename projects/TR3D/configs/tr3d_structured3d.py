# TR3D's published sizes and schedule, on about 100,000 points from PanoFormer. It has not been trained.
# To share the depth network of a PanoGSDet run, set model.depth_from to that run's depth/best.safetensors.
_base_ = ["../../../configs/panogsdet/structured3d.py"]
custom_imports = dict(imports=["panoomni.plugin", "panoomni_tr3d"])
work_dir = "work_dirs/tr3d_structured3d"

model = dict(
    detector=dict(
        _delete_=True,
        type="TR3DDetector",
        classes=_base_.class_names,
        large_classes=["bed", "sofa", "table", "desk", "bathtub"],
        lifting=dict(grid_rows=224),
    )
)
optim_wrapper = dict(optimizer=dict(weight_decay=1e-4), clip_grad=dict(max_norm=10))
auto_scale_lr = dict(base_batch_size=16)
