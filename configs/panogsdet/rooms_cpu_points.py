# Table IV, first row: neither module, which leaves a detector on coloured points.
_base_ = ["rooms_cpu.py"]
work_dir = "work_dirs/panogsdet_rooms_cpu_points"

model = dict(detector=dict(lifting=False, blocks=0))
