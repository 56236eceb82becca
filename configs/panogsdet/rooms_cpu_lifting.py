# Table IV, second row: lifting alone.
_base_ = ["rooms_cpu.py"]
work_dir = "work_dirs/panogsdet_rooms_cpu_lifting"

model = dict(detector=dict(blocks=0))
