# Table IV, first row: neither module, which leaves a detector on coloured points.
_base_ = ["rooms.py"]
work_dir = "work_dirs/panogsdet_rooms_points"

model = dict(depth_from="panogsdet", detector=dict(lifting=False, blocks=0))
