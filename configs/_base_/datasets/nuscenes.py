_base_ = ["erp.py"]

# The ten detection classes, each with its official range in metres.
class_ranges_m = dict(
    car=50,
    truck=50,
    trailer=50,
    bus=50,
    construction_vehicle=50,
    bicycle=40,
    motorcycle=40,
    pedestrian=40,
    traffic_cone=30,
    barrier=30,
)
class_names = list(class_ranges_m)
dataset = dict(
    data_root="data/nuscenes_erp",
    metainfo=dict(classes=class_names),
    remedy="Make it with `panoomni convert nuscenes --root-path FOLDER`; see data/README.md.",
)
train_dataloader = dict(dataset=dict(dataset, ann_file="nuscenes_infos_train.pkl"))
val_dataloader = dict(dataset=dict(dataset, ann_file="nuscenes_infos_val.pkl"))
test_dataloader = dict(dataset=dict(dataset, ann_file="nuscenes_infos_val.pkl"))
del dataset

val_evaluator = dict(max_range_m=class_ranges_m, range_bands_m=[(0, 15), (15, 30), (30, 50)])
test_evaluator = dict(val_evaluator)
