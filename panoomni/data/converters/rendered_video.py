"""A rendered drive or walk: a video, the camera's poses, and the ground truth of each frame and of the whole map."""

import math
import pickle
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from panoomni.data.converters.driver import Target, in_order
from panoomni.data.converters.render_job import KINDS
from panoomni.data.converters.rendered import chosen_library, chosen_rig, write_credits
from panoomni.data.infos import RENDERED_MARK
from panoomni.data.render.mesh import Array
from panoomni.data.render.rigs import RIGS, Rig
from panoomni.data.render.video.drive import drive_street
from panoomni.data.render.video.film import Director
from panoomni.data.render.video.shoot import Shoot, Shot, Sighting
from panoomni.data.render.video.walk import walk_flat, walk_shapes
from panoomni.errors import PanoOmniError
from panoomni.io.box_rows import BOX_COLUMNS, box_cells
from panoomni.io.box_table import LabelledImage, write_box_table
from panoomni.io.capture import Capture
from panoomni.io.tables import Cell, write_csv
from panoomni.io.video import write_video

_VIDEO, _POSES, _TRUE_POSES = "video.mp4", "poses.csv", "true_poses.csv"
_CRF = 14
_MOST_FRAMES = 20_000
_JITTER, _DRIFT_S = 0.3, 10.0  # the jitter's part of the noise, and how long the drift takes to change


@dataclass(frozen=True)
class _Kind:
    """A kind of video: its key in `KINDS`, its usual length and rate, and the longest that it may last."""

    direct: Director
    stills: str
    frames: int
    fps: float
    longest_s: float


_KINDS = {
    "street": _Kind(drive_street, "streets", 50, 5, 60),
    "flat": _Kind(walk_flat, "rooms", 90, 2, 3600),
    "shapes": _Kind(walk_shapes, "shapes", 60, 2, 3600),
}


@lru_cache(1)
def _shoot(plan: bytes) -> Shoot:
    """Each process builds the scene once, from the pickled arguments of `Shoot`."""
    return Shoot(*pickle.loads(plan))


def _shot(plan: bytes, time_s: float) -> Shot:
    return _shoot(plan).shot(time_s)


def pose_errors(count: int, fps: float, std_m: float, std_deg: float, seed: int) -> Array:
    """Errors (count, 4) in x, y, z and heading, in metres and degrees: jitter, and a drift that stays bounded.

    x and y each have the standard deviation `std_m`, and z has a third of that.
    """
    jitter, drift = np.random.default_rng([seed, 3]).standard_normal((2, count, 4))
    kept = math.exp(-1 / fps / _DRIFT_S)
    for index in range(1, count):
        drift[index] = kept * drift[index - 1] + math.sqrt(1 - kept**2) * drift[index]
    return (_JITTER * jitter + math.sqrt(1 - _JITTER**2) * drift) * [std_m, std_m, std_m / 3, std_deg]


def _write_poses(path: Path, poses: Array) -> None:
    """Rows (N, 4) of x, y, z and heading, in metres and degrees."""
    wrapped = np.column_stack([poses[:, :3], (poses[:, 3] + 180) % 360 - 180]).round(4).tolist()
    write_csv(path, [("frame", "x_m", "y_m", "z_m", "heading_deg"), *([n, *row] for n, row in enumerate(wrapped))])


def _labelled(video: Path, frame: int, shot: Shot, rig: Rig) -> LabelledImage:
    seen = shot.sightings
    boxes = shot.pose.from_world(torch.from_numpy(np.reshape([one.box for one in seen], (-1, 7)))).double().numpy()
    capture = Capture(rig.lat_range_deg, camera_height_m=round(shot.camera_height_m, 3))
    names, ignored, ids = [one.name for one in seen], [not one.clear for one in seen], [one.id for one in seen]
    return LabelledImage(video, frame, names, boxes, ignored, capture, ids)


def _object_rows(shots: Sequence[Shot]) -> list[Sequence[Cell]]:
    """Each object that showed clearly. One that moves is given where it was nearest to the camera."""
    seen = defaultdict[int, list[tuple[float, Sighting]]](list)
    for shot in shots:
        for one in shot.sightings:
            if one.clear:
                seen[one.id].append((math.dist(one.box[:2], shot.pose[:2]), one))
    rows: list[Sequence[Cell]] = [("id", "class", *BOX_COLUMNS, "yaw_deg", "speed_m_s", "frames")]
    for _, views in sorted(seen.items()):
        _, one = min(views, key=lambda view: view[0])
        rows.append((one.id, one.name, *box_cells(one.box.tolist()), round(one.speed_m_s, 2), len(views)))
    return rows


def _check(kind: _Kind, folder: Path, frames: int, fps: float, seed: int, pose_noise: Sequence[float]) -> None:
    if not 0.1 <= fps <= 120:
        raise PanoOmniError(f"--fps is {fps:g}. Give a rate from 0.1 to 120.")
    if frames > (most := min(math.floor(kind.longest_s * fps), _MOST_FRAMES)):
        raise PanoOmniError(f"--frames is {frames}, and at {fps:g} frames a second this video takes {most} at most.")
    if seed < 0 or not all(0 <= value < math.inf for value in pose_noise):
        raise PanoOmniError("--seed and both values of --pose-noise must be numbers that are not negative.")
    # Only this command writes true poses, so a folder of rendered stills is no more ours than a user's own.
    if any(folder.glob("[!.]*")) and not all((folder / name).exists() for name in (RENDERED_MARK, _TRUE_POSES)):
        raise PanoOmniError(f"{folder} holds other files than a rendered video's. Give an empty or new --out-dir.")


def convert(
    target: Target,
    scene: str,
    frames: int | None = None,
    fps: float | None = None,
    pose_noise: Sequence[float] = (0, 0),
    rig: str | None = None,
    meshes: str | None = None,
    seed: int = 0,
    lat_range: Sequence[float] | None = None,
    size: Sequence[int] | None = None,
    camera_height: Sequence[float] | None = None,
) -> None:
    """Render a video of `scene`, which is "street", "flat" or "shapes". docs/rendering.md describes the files.

    `pose_noise` is the standard deviation of poses.csv in metres and in degrees. The rest is as for rendered stills.
    """
    kind, folder = _KINDS[scene], target.folder
    stills, frames, fps = KINDS[kind.stills], frames or kind.frames, kind.fps if fps is None else fps
    _check(kind, folder, frames, fps, seed, pose_noise)
    camera = chosen_rig(RIGS[rig or stills.rig], lat_range, size, camera_height)
    height_px, width_px = (side + side % 2 for side in camera.size_px)  # as H.264 needs
    library, skipped = chosen_library(stills, meshes, target.workers)
    for reason in skipped:
        print(f"Skipped: {reason}")
    classes, camera = [*stills.classes, *library.own_classes], replace(camera, size_px=(height_px, width_px))
    plan = pickle.dumps((kind.direct, classes, library, camera, seed, frames / fps))
    times_s, shots = [frame / fps for frame in range(frames)], []
    rendering = in_order(partial(_shot, plan), times_s, target.workers, scene)
    with closing(rendering), write_video(folder / _VIDEO, Fraction(fps).limit_denominator(1001), _CRF) as add:
        for shot, time_s in zip(rendering, times_s, strict=True):
            add(Image.fromarray(shot.rgb), time_s)
            shots.append(replace(shot, rgb=np.empty(0)))
        (folder / RENDERED_MARK).write_text("panoomni rendered this video, and replaces it when it renders again.\n")
        poses = np.array([(*shot.pose[:3], math.degrees(shot.pose.heading_rad)) for shot in shots])
        _write_poses(folder / _TRUE_POSES, poses)
        _write_poses(folder / _POSES, poses + pose_errors(frames, fps, pose_noise[0], pose_noise[1], seed))
        write_box_table(folder / "boxes.csv", (_labelled(folder / _VIDEO, *one, camera) for one in enumerate(shots)))
        write_csv(folder / "objects.csv", objects := _object_rows(shots))
        write_credits(library, folder / "meshes.txt")
    _shoot.cache_clear()
    command = ["panoomni", "detect", str(folder / _VIDEO), "--poses", str(folder / _POSES)]
    command += ["--lat-range", *(f"{lat_deg:g}" for lat_deg in camera.lat_range_deg)]
    command += ["--camera-height", f"{np.mean([shot.camera_height_m for shot in shots]):.2f}"]
    print(f"Rendered {frames} frames with {len(objects) - 1} objects into {folder}. To detect and map them, run")
    print(f"  {shlex.join(command)}")
