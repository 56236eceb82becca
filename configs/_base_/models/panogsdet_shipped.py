# The sizes of the shipped PanoGSDet. A model that loads its depth network needs the same `depth`.
_base_ = ["panogsdet.py"]

model = dict(
    depth=dict(type="DINOv2Room", encoder="facebook/dinov2-base", encoder_layers=[8, 12], token_rows=32),
    detector=dict(
        lifting=dict(grid_rows=128, dim=64),
        blocks=dict(voxel_m=0.08, range_step=0.4, range_weight=5.0),
        splat_loss=dict(face_px=64),
        head=dict(dim=128, image_share=0.5),
        confidence_weight=8.0,
        dropout=0.1,
    ),
    test_cfg=dict(steady_roll=True, review=dict()),
    frozen_bfloat16=True,
)
