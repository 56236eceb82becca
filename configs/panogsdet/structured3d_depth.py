# PanoFormer alone, scored by AbsRel, RMSE and delta1. The rows of Table IV share its result.
_base_ = ["structured3d.py"]
work_dir = "work_dirs/panogsdet_structured3d_depth"

model = dict(train_cfg=dict(stage="depth"))
stages = dict(detector=None)
test_evaluator = dict(type="PanoDepthMetric")
