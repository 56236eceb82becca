# DETR3D's row in docs/benchmark.md, shrunk to train on a CPU.
_base_ = [
    "_base_/detr3d.py",
    "../../../configs/_base_/datasets/benchmark_streets.py",
    "../../../configs/_base_/runtime.py",
]
custom_imports = dict(imports=["panoomni.plugin", "panoomni_detr3d"])
work_dir = "work_dirs/benchmark/detr3d"

model = dict(
    backbone=dict(depth=18, frozen_stages=2, init_cfg=dict(checkpoint=_base_.backbone_checkpoint)),
    neck=dict(in_channels=[128, 256, 512], out_channels=64, num_outs=3),
    bbox_head=dict(max_range_m=41.6, queries=400, layers=3, dim=64, heads=2, ffn_dim=128, dropout=0.0, levels=3),
)
custom_hooks = [dict(type="CPUBfloat16Hook")]
