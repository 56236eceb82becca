import pytest
from helpers import ROOT, scene
from PIL import Image

from panoomni.cli.main import main
from panoomni.data.infos import make_record, write_infos
from panoomni.data.render.roles import SHAPE_CLASSES

CONFIG = """
_base_ = {quick!r}
model = dict(detector=dict(encoder_layers=1), aghe=dict(encoder_layers=1))
train_dataloader = dict(dataset=dict(data_root={root!r}, variants=1))
val_dataloader = dict(dataset=dict(data_root={root!r}))
test_dataloader = dict(dataset=dict(data_root={root!r}))
train_cfg = dict(max_epochs=3)
stages = dict(detector=dict(train_cfg=dict(max_epochs=12)), aghe=dict(train_cfg=dict(max_epochs=3)))
"""


def record(root, seed, count):
    (panorama, targets), token = scene(seed, count), f"shapes{seed:04}"
    (root / "panoramas").mkdir(exist_ok=True)
    Image.fromarray(panorama.image.permute(1, 2, 0).numpy()).save(root / f"panoramas/{token}.png")
    return make_record(
        token, f"panoramas/{token}.png", (128, 768), panorama.camera, targets.boxes, targets.labels.tolist()
    )


@pytest.fixture(scope="session")
def config(tmp_path_factory):
    """quick.py on four frames. The second and fourth of `lopsided.pkl` are empty."""
    root = tmp_path_factory.mktemp("shapes")
    full, empty = ([record(root, seed + count, count) for seed in range(4)] for count in (7, 0))
    for split in ("train", "val", "test"):
        write_infos(root / f"shapes_infos_{split}.pkl", "shapes", SHAPE_CLASSES, full, rendered=True)
    write_infos(root / "lopsided.pkl", "shapes", SHAPE_CLASSES, [full[0], empty[0], full[1], empty[1]], rendered=True)
    text = CONFIG.format(quick=str(ROOT / "configs/omniact3d/quick.py"), root=str(root))
    (root / "small.py").write_text(text)
    return root / "small.py"


@pytest.fixture(scope="session")
def trained(config, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("trained")
    assert main(["train", str(config), "--work-dir", str(work_dir)]) == 0
    return work_dir
