# mmdet3d's FCOS3D for nuScenes, without velocity and attributes. Its head is still the pinhole one.
_base_ = ["mmdet3d::_base_/models/fcos3d.py"]

model = dict(
    # A panorama must not be padded, and the network takes any size.
    data_preprocessor=dict(mean=[103.53, 116.28, 123.675], std=[1.0, 1.0, 1.0], bgr_to_rgb=False, pad_size_divisor=1),
    backbone=dict(
        dcn=dict(type="DCNv2", deform_groups=1, fallback_on_stride=False), stage_with_dcn=(False, False, True, True)
    ),
    bbox_head=dict(
        num_classes=3,
        pred_attrs=False,
        pred_velo=False,
        bbox_code_size=7,
        group_reg_dims=(2, 1, 3, 1),  # offset, depth, size, yaw
        reg_branch=((256,),) * 4,
    ),
    train_cfg=dict(code_weight=[1.0, 1.0, 0.2, 1.0, 1.0, 1.0, 1.0]),
)
