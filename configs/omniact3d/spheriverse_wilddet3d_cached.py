# Trains from features that `panoomni cache` computed in WildDet3D's own environment; see docs/wilddet3d.md.
_base_ = ["spheriverse_wilddet3d.py"]
work_dir = "work_dirs/omniact3d_spheriverse_wilddet3d_cached"

model = dict(cache=dict(max_gb=500))
# Each image plain and mirrored. WildDet3D's queries cannot be rolled once they are computed.
train_dataloader = dict(
    dataset=dict(
        variants=2,
        pipeline=[dict(type="LoadERPImage"), dict(type="ERPRandomMirror"), dict(type="PackERPInputs")],
    ),
)
train_cfg = dict(max_epochs=6)  # an epoch holds both variants
