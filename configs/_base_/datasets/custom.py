_base_ = ["erp.py"]

# The classes are those of the labels.
dataset = dict(
    data_root="data/custom",
    remedy="Make it with `panoomni convert custom --root-path FOLDER`; see docs/own-data.md.",
)
train_dataloader = dict(dataset=dict(dataset, ann_file="custom_infos_train.pkl"))
val_dataloader = dict(dataset=dict(dataset, ann_file="custom_infos_val.pkl"))
test_dataloader = dict(dataset=dict(dataset, ann_file="custom_infos_val.pkl"))
del dataset

val_evaluator = dict(max_range_m=50, half_turn_classes=[])
test_evaluator = dict(val_evaluator)
