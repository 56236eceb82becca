# BEVDet-R50, for three classes. Each has a head of its own, and its index is its place in `tasks`.
model = dict(
    type="ERPBEVDet",
    data_preprocessor=dict(
        type="Det3DDataPreprocessor", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True
    ),
    backbone=dict(
        type="mmdet.ResNet",
        depth=50,
        out_indices=(2, 3),
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.a1_in1k"),
    ),
    neck=dict(type="mmdet.FPN", in_channels=[1024, 2048], out_channels=512, num_outs=2),
    view_transformer=dict(
        type="ERPLiftSplat",
        in_channels=512,
        out_channels=64,
        cell_m=0.8,
        cells=128,
        z_range_m=(-10, 10),
        range_bins_m=(1, 60, 1),
    ),
    bev_encoder=dict(type="BEVEncoder", in_channels=64, channels=[128, 256, 512], out_channels=256),
    bbox_head=dict(
        type="StillCenterHead",
        in_channels=256,
        tasks=[dict(class_names=[name]) for name in ("vehicle", "pedestrian", "cyclist")],
        common_heads=dict(reg=(2, 2), height=(1, 2), dim=(3, 2), rot=(2, 2), vel=(2, 1)),
        separate_head=dict(type="SeparateHead", init_bias=-2.19, final_kernel=3),
        bbox_coder=dict(type="CenterPointBBoxCoder", max_num=500, score_threshold=0.02, code_size=9),
        loss_bbox=dict(type="mmdet.L1Loss", reduction="mean", loss_weight=0.25),
    ),
    train_cfg=dict(dense_reg=1, gaussian_overlap=0.1, max_objs=500, min_radius=2, code_weights=[1] * 8 + [0, 0]),
    # mmdet3d compares `min_radius` with squared distances, in square metres.
    test_cfg=dict(nms_type="circle", min_radius=[6, 1.5, 1.5], post_max_size=100),
)
find_unused_parameters = True  # only the neck's finest level is read
