# Table IV, first row: neither module, which leaves a detector on coloured points.
_base_ = ["structured3d_both.py"]
work_dir = "work_dirs/panogsdet_structured3d_points"

model = dict(detector=dict(lifting=False, blocks=0))
