_base_ = ["indoor.py"]

dataset = dict(type="SmallRoomsDataset", data_root="data/small-rooms")
train_dataloader = dict(dataset=dict(dataset, ann_file="rooms_infos_train.pkl"))
val_dataloader = dict(dataset=dict(dataset, ann_file="rooms_infos_val.pkl"))
test_dataloader = dict(dataset=dict(dataset, ann_file="rooms_infos_test.pkl"))
del dataset
