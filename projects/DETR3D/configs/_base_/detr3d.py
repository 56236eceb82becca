# DETR3D's published sizes. Its ResNet-101 has no deformable convolutions here, and starts from ImageNet.
model = dict(
    type="ERPDETR3D",
    data_preprocessor=dict(
        type="Det3DDataPreprocessor", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True
    ),
    backbone=dict(
        type="mmdet.ResNet",
        depth=101,
        frozen_stages=1,
        out_indices=(1, 2, 3),
        norm_cfg=dict(type="BN", requires_grad=False),
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet101.a1_in1k"),
    ),
    neck=dict(
        type="mmdet.FPN", in_channels=[512, 1024, 2048], out_channels=256, add_extra_convs="on_output", num_outs=4
    ),
    bbox_head=dict(type="ERPDETR3DHead", num_classes=3, max_range_m=51.2, start_z_m=-1.0),
    train_cfg=dict(class_weight=2.0, box_weight=0.25),
    test_cfg=dict(max_boxes=300),
)
