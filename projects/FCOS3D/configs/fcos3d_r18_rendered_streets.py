# FCOS3D's row in docs/benchmark.md. It has none of OmniAct3D's modules.
_base_ = [
    "_base_/fcos3d_r18.py",
    "../../../configs/_base_/datasets/benchmark_streets.py",
    "../../../configs/_base_/runtime.py",
]
work_dir = "work_dirs/benchmark/fcos3d"

model = dict(bbox_head=dict(type="ERPFCOSMono3DHead"))
# In training this rounds a range by up to 0.4%, which is far less than its error.
custom_hooks = [dict(type="CPUBfloat16Hook", parts=["backbone", "neck", "bbox_head"])]
