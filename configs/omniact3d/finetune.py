# The shipped weights, fine-tuned on your own panoramas and classes: see docs/own-data.md.
_base_ = [
    "../_base_/models/omniact3d_geometry.py",
    "../_base_/datasets/custom.py",
    "../_base_/schedules/omniact3d_stages.py",
    "../_base_/runtime.py",
]
work_dir = "work_dirs/omniact3d_finetune"

model = dict(
    # The classes and their sizes. A runner reads them from train_dataloader, and `init_model` from this file.
    from_labels="data/custom/custom_infos_train.pkl",
    detector=dict(riders="cyclist"),
    # The parts have the sizes that they have in shipped.py.
    init_from="omniact3d",
    erga=dict(bottleneck=48),
    varc=dict(hidden_dim=128, hard_direction=False),
    # A few videos show few objects, whose ranges the model learns by heart. So it keeps the shipped distrust of them.
    fusion=dict(unfamiliar_noise=0.09, unfamiliar_bias=0.15),
    aghe=dict(crop_px=168, hidden_dim=256, dropout=0.5, refit=True, min_score=0.3),
    cache=dict(max_gb=10, jitters=1),
    frozen_bfloat16=True,
)
train_dataloader = dict(num_workers=0, dataset=dict(variants=2))
val_dataloader = dict(num_workers=0)

train_cfg = dict(max_epochs=2, val_interval=100)
optim_wrapper = dict(optimizer=dict(lr=5e-4, weight_decay=0.05), clip_grad=dict(max_norm=1))
stages = dict(
    # This stage runs only if there is a class that DETR does not know.
    detector=dict(train_cfg=dict(max_epochs=12), optim_wrapper=dict(optimizer=dict(lr=3e-3))),
    fusion=dict(),
    aghe=dict(train_cfg=dict(max_epochs=6), optim_wrapper=dict(optimizer=dict(lr=2e-3))),
)
