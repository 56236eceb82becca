# BEVDet's row in docs/benchmark.md, shrunk to train on a CPU.
_base_ = [
    "_base_/bevdet.py",
    "../../../configs/_base_/datasets/benchmark_streets.py",
    "../../../configs/_base_/runtime.py",
]
custom_imports = dict(imports=["panoomni.plugin", "panoomni_bevdet"])
work_dir = "work_dirs/benchmark/bevdet"

model = dict(
    backbone=dict(
        depth=18, frozen_stages=2, out_indices=(1, 2, 3), init_cfg=dict(checkpoint=_base_.backbone_checkpoint)
    ),
    neck=dict(in_channels=[128, 256, 512], out_channels=64, num_outs=3),
    view_transformer=dict(in_channels=64, out_channels=32, cells=104, z_range_m=(-3, 1), range_bins_m=(1, 44, 0.8)),
    bev_encoder=dict(in_channels=32, channels=[32, 64, 64], out_channels=32, strides=(1, 2, 2), blocks=1),
    bbox_head=dict(
        in_channels=32,
        share_conv_channel=32,
        num_heatmap_convs=1,
        tasks=[dict(class_names=[name]) for name in _base_.class_names],
        common_heads=dict(reg=(2, 1), height=(1, 1), dim=(3, 1), rot=(2, 1)),
        separate_head=dict(head_conv=32, final_kernel=1, init_bias=-4.6),
    ),
)
custom_hooks = [dict(type="CPUBfloat16Hook", parts=["backbone", "neck", "view_transformer.layers", "bev_encoder"])]
