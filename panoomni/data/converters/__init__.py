"""One converter a dataset. Each module has `convert(root, out_dir, tag, workers)`."""

DATASETS = ("kitti", "shapes")
