# The shipped weights, fine-tuned on KITTI. KITTI's licence is not for commerce, so the result is not shipped.
_base_ = ["shipped.py"]
work_dir = "work_dirs/omniact3d_kitti_finetune"
load_from = "omniact3d"

dataset = dict(
    _base_.scenes.street,
    data_root="data/kitti",
    ann_file="kitti_infos_train.pkl",
    remedy="Make it with `panoomni convert kitti --root-path FOLDER`; see data/README.md.",
)
# It chooses no checkpoint, so it also trains on the drives that kitti.py holds out.
train_dataloader = dict(dataset=dict(datasets=[dataset, dict(dataset, ann_file="kitti_infos_holdout.pkl")]))
test_dataloader = dict(dataset=dict(data_root="data/kitti", ann_file="kitti_infos_val.pkl", remedy=dataset["remedy"]))
del dataset
# Read each class's scores: the classes that KITTI lacks count as 0 in the means.

model = dict(
    parts_from=None,
    detector=dict(heads=dict(train_proposals="detections")),
    fusion=dict(corrects_lift=True, reach_m=60, unfamiliar_noise=0, unfamiliar_bias=0),
)
train_cfg = dict(max_epochs=4)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
stages = dict(_delete_=True, erga=dict(), varc=dict(), fusion=dict(), aghe=dict())
