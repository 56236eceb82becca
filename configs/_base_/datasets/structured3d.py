_base_ = ["indoor.py"]

dataset = dict(type="Structured3DDataset", data_root="data/structured3d")
train_dataloader = dict(dataset=dict(dataset, ann_file="structured3d_infos_train.pkl"))
val_dataloader = dict(dataset=dict(dataset, ann_file="structured3d_infos_val.pkl"))
test_dataloader = dict(dataset=dict(dataset, ann_file="structured3d_infos_test.pkl"))
del dataset
