# Table IV, third row: optimisation alone, from coloured points of a fixed size.
_base_ = ["structured3d_both.py"]
work_dir = "work_dirs/panogsdet_structured3d_optimisation"

model = dict(detector=dict(lifting=False))
