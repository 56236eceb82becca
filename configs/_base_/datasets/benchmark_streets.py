# The data, metric and budget that every small street baseline shares (docs/benchmark.md). Add a model and runtime.py.
_base_ = ["rendered_streets.py"]

image_size = (256, 1280)  # half of the rendered size, and a multiple of every backbone's stride
backbone_checkpoint = "hf://timm/resnet18.a1_in1k"

test_pipeline = [dict(type="LoadERPImage"), dict(type="ERPResize", image_size=image_size), dict(type="PackERPInputs")]
train_pipeline = [
    *test_pipeline[:2],
    dict(type="ERPColourJitter"),
    dict(type="ERPRandomMirror"),
    dict(type="ERPRandomRoll"),
    test_pipeline[2],
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline, variants=None))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
val_cfg = val_dataloader = val_evaluator = None
test_cfg = dict(type="TestLoop")

runner_type = "PanoRunner"
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=4)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05, fused=True),  # on a CPU, `fused` needs torch 2.4
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.2))),
    clip_grad=dict(max_norm=35),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=True, convert_to_iter_based=True),
]
auto_scale_lr = dict(enable=False, base_batch_size=1)
