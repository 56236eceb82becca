# Table VII: the same ERGA-Ray, with a VARC trained on that rig.
_base_ = ["low_rig_moved.py"]
work_dir = "work_dirs/omniact3d_ablations/low_rig_own"

adapted = "work_dirs/omniact3d_ablations/low_rig_moved/best.safetensors"
model = dict(parts_from=dict(_delete_=True, detector=adapted, erga=adapted))
only_stages = ["varc"]
