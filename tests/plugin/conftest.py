import pytest
from helpers import ROOT

from panoomni.cli.main import main
from panoomni.data.converters.shapes import render_record
from panoomni.data.infos import write_infos
from panoomni.data.render.shapes import SHAPES

CONFIG = """
_base_ = {quick!r}
model = dict(detector=dict(encoder_layers=1), aghe=dict(encoder_layers=1))
train_dataloader = dict(dataset=dict(data_root={root!r}, variants=1))
val_dataloader = dict(dataset=dict(data_root={root!r}))
test_dataloader = dict(dataset=dict(data_root={root!r}))
train_cfg = dict(max_epochs=3)
stages = dict(detector=dict(train_cfg=dict(max_epochs=12)), aghe=dict(train_cfg=dict(max_epochs=3)))
"""


@pytest.fixture(scope="session")
def config(tmp_path_factory):
    """quick.py on four frames. The second and fourth of `lopsided.pkl` are empty."""
    root = tmp_path_factory.mktemp("shapes")
    full, empty = ([render_record(root, seed + count, count).record for seed in range(4)] for count in (7, 0))
    for split in ("train", "holdout", "val"):
        write_infos(root / f"shapes_infos_{split}.pkl", "shapes", tuple(SHAPES), full, rendered=True)
    write_infos(root / "lopsided.pkl", "shapes", tuple(SHAPES), [full[0], empty[0], full[1], empty[1]], rendered=True)
    text = CONFIG.format(quick=str(ROOT / "configs/omniact3d/quick.py"), root=str(root))
    (root / "small.py").write_text(text)
    return root / "small.py"


@pytest.fixture(scope="session")
def trained(config, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("trained")
    assert main(["train", str(config), "--work-dir", str(work_dir)]) == 0
    return work_dir
