_base_ = ["erp.py"]

# Spheriverse is not released. This is what its files are not known to say; docs/datasets.md gives the grounds.
# The converter reads it. Where a value is None, the files' contents must settle it, or the converter stops.
source = dict(
    # Each class, with the names in the files that count as it. Assumed.
    classes=dict(
        vehicle=["vehicle", "car", "van", "truck", "bus"],
        pedestrian=["pedestrian", "person"],
        cyclist=["cyclist", "rider", "bike"],
    ),
    other_classes=[],  # names in the files to leave out
    lat_range_deg=(-46.7, 90),  # of the images' bottom and top edges; from its paper
    camera=None,  # the panoramic camera's name, if there are several
    camera_axes=None,  # where its x, y and z point: "FLU" (front, left, up) or "RDF" (right, down, front)
    camera_height_m=None,  # above the ground; None measures it on the training labels
    translation_unit=None,  # of the calibration: "m" or "mm"
    box_order=None,  # in old info files: "lwh" for (l, w, h, yaw), or "wlh" for (w, l, h, -yaw - pi/2)
    box_origin="middle",  # or "bottom". Assumed, as in nuScenes
    # The paper's five groups of scenes, each with the words in a frame's `scene_idx1` that count as it.
    scene_groups=dict(
        Urban=["urban", "1"],
        Expressway=["expressway", "2"],
        Functional=["functional", "3"],
        Structural=["structural", "structurally", "4"],
        Rural=["rural", "5"],
    ),
)
class_names = list(source["classes"])
dataset = dict(type="SpheriverseDataset", data_root="data/spheriverse", source=source)
# Six workers keep up with a GPU on its 5188 x 1970 images; docs/datasets.md has the figures.
train_dataloader = dict(num_workers=6, dataset=dict(dataset, ann_file="spheriverse_infos_train.pkl"))
val_dataloader = dict(num_workers=6, dataset=dict(dataset, ann_file="spheriverse_infos_val.pkl"))
test_dataloader = dict(num_workers=6, dataset=dict(dataset, ann_file="spheriverse_infos_val.pkl"))
del dataset

# The ranges are assumed.
val_evaluator = dict(max_range_m=50, range_bands_m=[(0, 15), (15, 30), (30, 50)])
test_evaluator = dict(val_evaluator)
