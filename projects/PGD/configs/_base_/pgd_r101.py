# mmdet3d's PGD for nuScenes on panoramas, without velocity and attributes.
_base_ = ["../../../FCOS3D/configs/_base_/fcos3d_r101.py"]

model = dict(
    bbox_head=dict(
        type="ERPPGDHead",
        pred_bbox2d=True,
        group_reg_dims=(2, 1, 3, 1, 4),  # offset, depth, size, yaw, 2D box
        reg_branch=((256,),) * 5,
        depth_branch=(256,),
        depth_range=(0, 50),
        depth_unit=10,
        depth_bins=6,
        # nuScenes' car, pedestrian and motorcycle: the mean and spread of range, and the length, height and width.
        bbox_coder=dict(
            type="PGDBBoxCoder",
            base_depths=((31.99, 21.12), (27.26, 15.50), (24.28, 16.05)),
            base_dims=((4.62, 1.73, 1.96), (0.73, 1.77, 0.67), (2.11, 1.46, 0.78)),
        ),
    ),
    train_cfg=dict(code_weight=[1.0, 1.0, 0.2, 1.0, 1.0, 1.0, 1.0, 0.2, 0.2, 0.2, 0.2]),
    test_cfg=dict(score_thr=0.01),
)
