_base_ = ["erp.py"]

# PanoMMOcc is not released. This is what its files are not known to say; docs/datasets.md gives the grounds.
# The converter reads it. Where a value is None, the files' contents must settle it, or the converter stops.
source = dict(
    # Each class, with the names in the files that count as it. Assumed.
    classes=dict(
        vehicle=["vehicle", "car", "van", "truck", "bus"],
        pedestrian=["pedestrian", "person"],
        cyclist=["cyclist", "rider", "bike"],
    ),
    other_classes=[],  # names in the files to leave out
    lat_range_deg=None,  # of the images' bottom and top edges; not published
    camera=None,  # the panoramic camera's name, if there are several
    camera_axes=None,  # where its x, y and z point: "FLU" (front, left, up) or "RDF" (right, down, front)
    camera_height_m=None,  # above the ground; None measures it on the training labels
    translation_unit=None,  # of the calibration: "m" or "mm"
    box_order=None,  # in old info files: "lwh" for (l, w, h, yaw), or "wlh" for (w, l, h, -yaw - pi/2)
    box_origin="middle",  # or "bottom". Assumed, as in nuScenes
)
class_names = list(source["classes"])
dataset = dict(type="PanoMMOccDataset", data_root="data/panommocc", source=source)
train_dataloader = dict(dataset=dict(dataset, ann_file="panommocc_infos_train.pkl"))
val_dataloader = dict(dataset=dict(dataset, ann_file="panommocc_infos_val.pkl"))
test_dataloader = dict(dataset=dict(dataset, ann_file="panommocc_infos_val.pkl"))
del dataset

# The ranges are assumed.
val_evaluator = dict(max_range_m=20, range_bands_m=[(0, 5), (5, 10), (10, 20)])
test_evaluator = dict(val_evaluator)
