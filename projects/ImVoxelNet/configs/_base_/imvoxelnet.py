# mmdet3d's ImVoxelNet for SUN RGB-D, with its voxels of 0.16 m all round the camera.
prior_generator = dict(
    type="AlignedAnchor3DRangeGenerator", ranges=[[-6.4, -6.4, -1.92, 6.4, 6.4, 1.28]], rotations=[0.0]
)
model = dict(
    type="ERPImVoxelNet",
    data_preprocessor=dict(
        type="Det3DDataPreprocessor", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True
    ),
    backbone=dict(
        type="mmdet.ResNet",
        depth=50,
        frozen_stages=1,
        norm_cfg=dict(type="BN", requires_grad=False),
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.a1_in1k"),
    ),
    neck=dict(type="mmdet.FPN", in_channels=[256, 512, 1024, 2048], out_channels=256, num_outs=4),
    neck_3d=dict(type="IndoorImVoxelNeck", in_channels=256, out_channels=128, n_blocks=[1, 1, 1]),
    bbox_head=dict(
        type="ERPImVoxelHead",
        n_levels=3,
        n_channels=128,
        n_reg_outs=7,
        pts_assign_threshold=27,
        pts_center_threshold=18,
        prior_generator=prior_generator,
    ),
    prior_generator=prior_generator,
    n_voxels=[80, 80, 20],
    coord_type="DEPTH",  # this only selects the indoor head's inputs: the voxels are in the panorama frame
    train_cfg=dict(),
    test_cfg=dict(nms_pre=1000, iou_thr=0.25, score_thr=0.01),
)
del prior_generator
find_unused_parameters = True  # only the neck's finest level is read
