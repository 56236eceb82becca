# FCOS3D, shrunk to train on a CPU.
_base_ = ["fcos3d_r101.py"]

model = dict(
    data_preprocessor=dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True),
    backbone=dict(
        depth=18, style="pytorch", dcn=None, frozen_stages=2, init_cfg=dict(checkpoint="hf://timm/resnet18.a1_in1k")
    ),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=64),
    bbox_head=dict(
        in_channels=64,
        feat_channels=64,
        norm_cfg=dict(type="GN", num_groups=8),
        dcn_on_last_conv=False,
        cls_branch=(64,),
        reg_branch=((), (64,), (), ()),
        dir_branch=(32,),
        centerness_branch=(32,),
        bbox_coder=dict(base_depths=((20.0, 12.0),)),
    ),
    test_cfg=dict(nms_thr=0.05, score_thr=0.02),
)
