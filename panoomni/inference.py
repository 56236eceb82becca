"""Detection on files, with no mmdet3d."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.io.depth import read_depth, write_depth
from panoomni.io.images import read_rgb
from panoomni.io.results import write_result
from panoomni.io.splats import write_splats
from panoomni.models.model_file import load_model
from panoomni.models.network import Network
from panoomni.models.panogsdet import PanoGSDetNetwork
from panoomni.models.structures import Detections, Panorama
from panoomni.viz.figure import draw_figure, save_figure
from panoomni.viz.style import detection_marks


def choose_device(device: str | None) -> torch.device:
    """The named device if it works here. By default, a GPU if there is one."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[0]
        raise PanoOmniError(f"The device '{device}' cannot be used ({reason}). Try --device cpu.") from error
    return torch.device(device)


def load_network(model: str, device: str | None, **changes: Any) -> Network:
    """`omniact3d`, `panogsdet` or a model file, on `device`, which is a GPU by default if there is one.

    `changes` are those of `load_model`.
    """
    chosen = choose_device(device)
    return load_model(model, **changes).to(chosen)


def _given_range(path: Path, image: torch.Tensor) -> torch.Tensor:
    range_m, (height, width) = read_depth(path), image.shape[1:]
    if abs(range_m.shape[1] / range_m.shape[0] / (width / height) - 1) > 0.01:
        raise PanoOmniError(
            f"{path} is {range_m.shape[1]} x {range_m.shape[0]}, which is not the shape of the panorama, {width} x "
            f"{height}. Give a depth map of the same view, at any resolution."
        )
    return torch.from_numpy(range_m).to(image.device)


def _seen(image: torch.Tensor) -> torch.Tensor:
    """Where (H, W) the camera saw. Specks of black are only dark things."""
    lit = F.adaptive_max_pool2d(image.amax(0)[None, None].float(), (128, 256))
    return F.interpolate(lit, image.shape[1:])[0, 0] > 0


def detect_file(
    network: Network,
    path: Path,
    camera: ERPCamera,
    out_dir: Path,
    name: Path,
    *,
    limits_given: bool,
    depth: Path | None = None,
    exports: Collection[str] = (),
) -> Detections:
    """Detect in one picture, and write `out_dir/preds/<name>.json` and `out_dir/vis/<name>.png`.

    Unless `limits_given`, the camera's latitude limits are only assumed, and the picture's shape must bear them out.
    PanoGSDet takes its range from any `depth` map, and writes `exports` to `depth/<name>.png` and `ply/<name>.ply`.
    """
    rgb = read_rgb(path)
    height, width = rgb.shape[:2]
    if not limits_given and not camera.has_square_pixels(height, width):
        half_deg = 180 * height / width
        example = f", such as --lat-range {-half_deg:.4g} {half_deg:.4g} for a centred horizon" if half_deg < 90 else ""
        raise PanoOmniError(
            f"{path} is {width} x {height}, not 2:1, so its field of view is unknown. If it is a full circle, give "
            f"the latitudes of its bottom and top edges with --lat-range{example}."
        )
    image = torch.from_numpy(rgb).permute(2, 0, 1).to(next(network.parameters()).device)
    if isinstance(network, PanoGSDetNetwork):
        given = None if depth is None else _given_range(depth, image)
        room = network.describe([Panorama(image, camera)], [given], anchor=True)[0]
        found = room.found
        if "depth" in exports:
            seen = _seen(image) if given is None else 1
            write_depth(out_dir / "depth" / f"{name}.png", (room.range_map() * seen).cpu().numpy())
        if "ply" in exports:
            write_splats(out_dir / "ply" / f"{name}.ply", room.gaussians)
    else:
        found = network(Panorama(image, camera))
    write_result(out_dir / "preds" / f"{name}.json", found, network.classes, camera)
    marks = detection_marks(
        found.boxes, found.scores, found.labels, network.classes, not isinstance(network, PanoGSDetNetwork)
    )
    save_figure(draw_figure(rgb, camera, marks), out_dir / "vis" / f"{name}.png")
    return found
