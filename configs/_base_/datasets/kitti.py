_base_ = ["erp.py"]

# Checkpoints are chosen on drives held out of the training frames. Only tools/test.py sees the validation frames.
class_names = ["car", "pedestrian", "cyclist"]
dataset = dict(
    data_root="data/kitti",
    metainfo=dict(classes=class_names),
    remedy="Make it with `panoomni convert kitti --root-path FOLDER`; see data/README.md.",
)
train_dataloader = dict(dataset=dict(dataset, ann_file="kitti_infos_train.pkl"))
val_dataloader = dict(dataset=dict(dataset, ann_file="kitti_infos_holdout.pkl"))
test_dataloader = dict(dataset=dict(dataset, ann_file="kitti_infos_val.pkl"))
del dataset

val_evaluator = dict(max_range_m=40, range_bands_m=[(0, 15), (15, 30), (30, 40)])
test_evaluator = dict(val_evaluator)
