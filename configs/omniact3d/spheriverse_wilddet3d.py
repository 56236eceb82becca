# The paper's setting; see docs/wilddet3d.md. It has run only with random weights, on a rendered stand-in, on a CPU.
_base_ = [
    "../_base_/models/omniact3d_wilddet3d.py",
    "../_base_/datasets/spheriverse.py",
    "../_base_/schedules/omniact3d_stages.py",
    "../_base_/runtime.py",
]
work_dir = "work_dirs/omniact3d_spheriverse_wilddet3d"

model = dict(
    detector=dict(
        classes=_base_.class_names,
        prompts=dict(vehicle=["car", "truck", "bus"]),
        size_px=(2480, 512),
    ),
)
stages = dict(detector=None)
