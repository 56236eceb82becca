_base_ = ["indoor.py"]

dataset = dict(
    data_root="data/rendered-rooms",
    remedy="Make it with `tools/reproduce/render.sh rooms`.",
)
train_dataloader = dict(dataset=dict(dataset, ann_file="rendered-rooms_infos_train.pkl"))
val_dataloader = dict(dataset=dict(dataset, ann_file="rendered-rooms_infos_val.pkl"))
test_dataloader = dict(dataset=dict(dataset, ann_file="rendered-rooms_infos_test.pkl"))
del dataset
