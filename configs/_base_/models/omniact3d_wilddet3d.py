# The environment says where WildDet3D's checkout and weights are; see docs/wilddet3d.md.
model = dict(
    type="OmniAct3D",
    detector=dict(type="WildDet3D"),
    erga=dict(type="ERGARay"),
    varc=dict(type="VARC"),
    aghe=dict(type="AGHE", encoder="wilddet3d"),
    test_cfg=dict(score_thr=0.05, nms_iou_thr=0.25, max_boxes=500),
)
