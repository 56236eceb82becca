"""The figure that `panoomni detect` and the visualizer save."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.room_layout import RoomLayout
from panoomni.io.png import encode_png
from panoomni.paths import atomic_write
from panoomni.viz.birds_eye import draw_birds_eye
from panoomni.viz.captions import draw_legend, draw_tags, font_px, place_tags
from panoomni.viz.panorama import draw_on_panorama
from panoomni.viz.style import INK, Mark

_MIN_WIDTH_PX, _MIN_PLAN_PX = 2048, 512


def draw_figure(
    rgb: NDArray[np.uint8],
    camera: ERPCamera,
    marks: Sequence[Mark],
    max_width_px: int = 4096,
    reach_m: float = 0.0,
    *,
    room: RoomLayout | None = None,
    fixed_size: bool = False,
) -> Image.Image:
    """The panorama (H, W, 3) with its boxes, and the bird's-eye view to its right, out to `reach_m` at least.

    Too many boxes for captions get numbers, and a legend underneath. A video's frames need a `fixed_size`, so there
    the legend gives only the classes' colours, along the bottom of the panorama.
    """
    width = min(max(rgb.shape[1], _MIN_WIDTH_PX), max_width_px)
    height = max(round(width / camera.aspect), 1)
    panorama = draw_on_panorama(Image.fromarray(rgb).resize((width, height)), camera, marks, room)
    tags = place_tags(marks, camera, panorama.size)
    draw_tags(panorama, tags)
    side, legend = max(height, _MIN_PLAN_PX), None
    if any(tag.is_number for tag in tags):
        legend = draw_legend(tags, width if fixed_size else width + side, font_px(panorama.size), fixed_size)
    figure = Image.new("RGB", (width + side, side if legend is None or fixed_size else side + legend.height), INK)
    figure.paste(panorama, (0, (side - height) // 2))
    figure.paste(draw_birds_eye(marks, side, reach_m, room, tags), (width, 0))
    if legend is not None:
        figure.paste(legend, (0, figure.height - legend.height))
    return figure


def save_figure(figure: Image.Image, path: str | Path) -> None:
    """Write `figure` as a PNG file."""
    with atomic_write(path) as partial:
        partial.write_bytes(encode_png(np.asarray(figure if figure.mode == "RGB" else figure.convert("RGB"))))
