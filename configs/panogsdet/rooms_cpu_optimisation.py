# Table IV, third row: optimisation alone, from coloured points of a fixed size.
_base_ = ["rooms_cpu.py"]
work_dir = "work_dirs/panogsdet_rooms_cpu_optimisation"

model = dict(detector=dict(lifting=False))
