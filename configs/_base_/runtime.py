_base_ = ["mmdet3d::_base_/default_runtime.py"]
custom_imports = dict(imports=["panoomni.plugin"], allow_failed_imports=False)

default_hooks = dict(
    # Two are kept, so that a run can resume even if the last is damaged.
    # A stage hands on its last one: choosing the best on the frames that are reported would flatter the result.
    checkpoint=dict(interval=1, max_keep_ckpts=2),
    report=dict(type="ReportHook"),
    visualization=dict(draw_gt=True),
)
visualizer = dict(type="ERPVisualizer", vis_backends=[dict(type="LocalVisBackend")])
randomness = dict(seed=0, diff_rank_seed=True)
