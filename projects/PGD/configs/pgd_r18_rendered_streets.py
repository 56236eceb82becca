# PGD's row in docs/benchmark.md: the small FCOS3D with PGD's bins of range, size priors, 2D boxes and consistency loss.
_base_ = ["../../FCOS3D/configs/fcos3d_r18_rendered_streets.py"]
work_dir = "work_dirs/benchmark/pgd"

model = dict(
    bbox_head=dict(
        type="ERPPGDHead",
        pred_bbox2d=True,
        group_reg_dims=(2, 1, 3, 1, 4),  # offset, depth, size, yaw, 2D box
        reg_branch=((), (64,), (), (), ()),
        depth_branch=(32,),
        depth_range=(0, 50),
        depth_unit=10,
        depth_bins=6,
        # The training labels' mean length, height and width.
        bbox_coder=dict(type="PGDBBoxCoder", base_dims=((4.33, 1.58, 1.9), (0.56, 1.72, 0.55), (1.72, 1.71, 0.59))),
    ),
    train_cfg=dict(code_weight=[1.0, 1.0, 0.2, 1.0, 1.0, 1.0, 1.0, 0.2, 0.2, 0.2, 0.2]),
    test_cfg=dict(score_thr=0.01),  # the bins' confidence, which is at most a half, scales each score
)
