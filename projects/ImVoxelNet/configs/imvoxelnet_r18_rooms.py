# Stock ImVoxelNet on panoramas, as the indoor baseline. It is shrunk to train on a CPU.
_base_ = ["mmdet3d::imvoxelnet/imvoxelnet_2xb4_sunrgbd-3d-10class.py"]
custom_imports = dict(imports=["panoomni.plugin"], allow_failed_imports=False)
work_dir = "work_dirs/imvoxelnet_rooms"

class_names = ["bed", "chair", "sofa", "table", "desk", "dresser", "cabinet", "fridge", "sink", "lamp", "bathtub"]
# All round the camera, in voxels of 0.24 m.
prior_generator = dict(ranges=[[-4.8, -4.8, -1.92, 4.8, 4.8, 0.96]])
model = dict(
    type="ERPImVoxelNet",  # the pinhole step
    backbone=dict(depth=18, frozen_stages=2, init_cfg=dict(checkpoint="hf://timm/resnet18.a1_in1k")),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=32),
    neck_3d=dict(in_channels=32, out_channels=32),
    bbox_head=dict(type="ERPImVoxelHead", n_classes=len(class_names), n_channels=32, prior_generator=prior_generator),
    prior_generator=prior_generator,
    n_voxels=[40, 40, 12],
)

test_pipeline = [dict(type="LoadERPImage"), dict(type="ERPResize", image_size=(256, 512)), dict(type="PackERPInputs")]
train_pipeline = [
    test_pipeline[0],
    dict(type="ERPColourJitter"),
    dict(type="ERPRandomMirror"),
    dict(type="ERPRandomRoll"),
    *test_pipeline[1:],
]
dataset = dict(
    type="ERPDataset",
    data_root="data/rendered-rooms",
    metainfo=dict(classes=class_names),
    remedy="Make it with `tools/reproduce/render.sh rooms`.",
)
train_dataloader = dict(
    _delete_=True,
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(dataset, ann_file="rendered-rooms_infos_train.pkl", pipeline=train_pipeline),
)
val_dataloader = dict(
    _delete_=True,
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(dataset, ann_file="rendered-rooms_infos_val.pkl", pipeline=test_pipeline, test_mode=True),
)
test_dataloader = dict(
    val_dataloader, dataset=dict(val_dataloader["dataset"], ann_file="rendered-rooms_infos_test.pkl")
)
del dataset
val_evaluator = dict(_delete_=True, type="PanoIndoorMetric")
test_evaluator = dict(val_evaluator)

runner_type = "PanoRunner"  # several processes with no GPU
train_cfg = dict(max_epochs=4, val_interval=100)  # as many as PanoGSDet's detector has
optim_wrapper = dict(optimizer=dict(lr=1e-3, weight_decay=0.05))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=True, convert_to_iter_based=True),
]
auto_scale_lr = dict(base_batch_size=1)
default_hooks = dict(checkpoint=dict(interval=1, max_keep_ckpts=2), report=dict(type="ReportHook"))
visualizer = dict(type="ERPVisualizer")
randomness = dict(seed=0, diff_rank_seed=True)
