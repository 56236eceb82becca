"""The built-in shapes as a dataset. Nothing is read: the scenes are rendered."""

from functools import partial
from pathlib import Path

from panoomni.data.converters.driver import Outcome, convert_splits, save_picture
from panoomni.data.infos import make_record
from panoomni.data.render.shapes import SHAPES, render_scene
from panoomni.geometry.camera import ERPCamera

CAMERA = ERPCamera(-40.0, 20.0, height_m=1.5)
SIZE_PX = (128, 768)
SEEDS = {"train": range(48), "holdout": range(1000, 1008), "val": range(2000, 2016)}


def render_record(out_dir: Path, seed: int, count: int = 7) -> Outcome:
    """Render and save one scene of `count` shapes."""
    image, boxes, labels = render_scene(seed, count, CAMERA, SIZE_PX)
    token = f"shapes{seed:04}"
    save_picture(out_dir / f"panoramas/{token}.png", image.numpy())
    return Outcome(make_record(token, f"panoramas/{token}.png", SIZE_PX, CAMERA, boxes, labels.tolist()))


def convert(root: Path | None, out_dir: Path, tag: str, workers: int) -> None:
    """Write the panoramas and info files. `root` is not used."""
    convert_splits(
        "shapes", tuple(SHAPES), SEEDS, partial(render_record, out_dir), out_dir, tag, workers, rendered=True
    )
