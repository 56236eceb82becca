# Table IV, last row: lifting and optimisation, on the depth network that structured3d_depth.py trained.
_base_ = ["structured3d.py"]
work_dir = "work_dirs/panogsdet_structured3d_both"

model = dict(depth_from="work_dirs/panogsdet_structured3d_depth/best.safetensors")
