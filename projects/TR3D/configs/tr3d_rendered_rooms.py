# TR3D's row in docs/benchmark.md. It has the depth network, data and schedule of PanoGSDet's row.
_base_ = ["../../../configs/panogsdet/benchmark.py"]
custom_imports = dict(imports=["panoomni.plugin", "panoomni_tr3d"])
work_dir = "work_dirs/benchmark/tr3d"

model = dict(
    detector=dict(
        _delete_=True,
        type="TR3DDetector",
        classes=_base_.class_names,
        large_classes=["bed", "sofa", "table", "desk", "bathtub"],
        lifting=dict(grid_rows=128),
        stem_dim=16,
        dims=(32, 64, 64, 64),
        blocks=(1, 1, 2, 1),
        out_dim=64,
        align_to_walls=True,  # as in PanoGSDet's row
    ),
    test_cfg=dict(nms_iou_thr=0.25),
)
