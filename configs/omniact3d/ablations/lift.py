# No trained 3D head: the geometric lift, and AGHE for the heading.
_base_ = ["../streets.py"]
work_dir = "work_dirs/omniact3d_ablations/lift"

only_stages = ["aghe"]
