"""The boundary round the frozen networks: what they make of a panorama, from the feature cache if one is in force.

A cache holds the outputs for the panorama as it was before augmentation rolled it, and they are turned back when they
are read. So one entry serves every roll, and the modules that call these functions need not know of any of it.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Protocol, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from panoomni.geometry.boxes import box_corners, turn_boxes
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.structures import Panorama
from panoomni.geometry.views import render_views
from panoomni.models.frozen.cache import ROLL_STEPS, cache_in_force
from panoomni.models.frozen.encoder import Encoder
from panoomni.models.frozen.proposal_cache import proposal_cache_in_force

Found = TypeVar("Found")
Views = TypeVar("Views")
_CROPS_PER_BATCH = {"cpu": 8, "cuda": 64}


class FrozenNetwork(Protocol):
    """A network whose `digest` differs whenever its outputs would."""

    @property
    def digest(self) -> str: ...


@dataclass(frozen=True)
class Weights:
    """A module that was trained here and is now frozen, as a `FrozenNetwork`."""

    module: nn.Module

    @property
    def digest(self) -> str:
        """A hash of its parameters as they are now."""
        weights = nn.utils.parameters_to_vector(self.module.parameters())
        return hashlib.sha256(weights.detach().cpu().numpy().data).hexdigest()


def frozen_outputs(
    kind: str,
    networks: Sequence[FrozenNetwork],
    settings: tuple[object, ...],
    panorama: Panorama,
    compute: Callable[[], Tensor],
) -> Tensor:
    """What frozen networks make of a panorama at this very roll.

    Args:
        kind: A word that names the output in the cache.
        networks: Those that `compute` runs.
        settings: Whatever else the output depends on, in built-in types.
        panorama: The image.
        compute: Makes the output, in the precision that it is to be stored in.

    Returns:
        The output in float32.
    """
    if (cache := cache_in_force()) is None:
        return compute().float()
    key = (panorama.digest, *(network.digest for network in networks), *settings)
    return cache.get_or_compute(kind, key, lambda: {"output": compute()}, panorama.image.device)["output"].float()


def _unrolled(
    kind: str,
    network: FrozenNetwork,
    settings: tuple[object, ...],
    panorama: Panorama,
    compute: Callable[[Panorama], dict[str, Tensor]],
) -> dict[str, Tensor]:
    """The outputs of `compute` for the unrolled panorama, through the cache in force."""
    cache, source = cache_in_force(), panorama.unrolled
    assert cache is not None
    key = (source.digest, network.digest, *settings)
    return cache.get_or_compute(kind, key, lambda: compute(source), source.image.device)


def memory_grid(camera: ERPCamera, max_columns: int, max_tokens: int) -> tuple[int, int]:
    """Rows and columns of square tokens, within `max_columns` round the circle and `max_tokens` in all."""
    columns = max(min(max_columns, int(math.sqrt(max_tokens * camera.aspect))) // ROLL_STEPS, 1) * ROLL_STEPS
    return max(round(columns / camera.aspect), 1), columns


def frozen_map(
    kind: str,
    network: FrozenNetwork,
    settings: tuple[object, ...],
    panorama: Panorama,
    compute: Callable[[Panorama], Tensor],
    *,
    half: bool = False,
    columns: int | None = None,
) -> Tensor:
    """A map that a frozen network makes of a panorama.

    Args:
        kind: A word that names the map in the cache.
        network: The frozen network that `compute` runs.
        settings: Whatever else the map depends on, in built-in types.
        panorama: The image.
        compute: Makes the map (..., columns) of a panorama. Its last axis goes once round the circle.
        half: Round the map to float16, with or without a cache, which halves its size on disk.
        columns: The map's width. If it is given, a roll by a fraction of a column is computed afresh, and otherwise
            such a roll is rounded to the nearest column.

    Returns:
        The map (..., columns) in float32.
    """
    width_px, dtype = panorama.image.shape[2], torch.float16 if half else torch.float32
    column_px = width_px / (columns or width_px)
    if cache_in_force() is None or abs(math.remainder(panorama.roll_px, column_px)) > 0.51:
        return compute(panorama).to(dtype).float()
    (stored,) = _unrolled(kind, network, settings, panorama, lambda one: {"map": compute(one).to(dtype)}).values()
    return stored.roll(round(stored.shape[-1] * panorama.roll_px / width_px), -1).float()


def frozen_detections(
    detector: FrozenNetwork,
    panorama: Panorama,
    views_of: Callable[[Panorama], Views],
    detect: Callable[[Panorama, Views], Found],
    container: Callable[..., Any],
) -> Found:
    """What a frozen 2D detector finds in a panorama, from the feature cache or else the proposal cache.

    Args:
        detector: The frozen network that `detect` runs.
        panorama: The image.
        views_of: Chooses the views of a panorama.
        detect: Finds the objects in those views.
        container: The class of what `detect` returns: a dataclass of tensors with a method `turned(angle_rad)`.

    Returns:
        The objects, in the frame of `panorama`.
    """

    def fields_of(one: Panorama) -> dict[str, Tensor]:
        found: Any = detect(one, views_of(one))
        return {field.name: getattr(found, field.name) for field in fields(found)}

    if cache_in_force() is not None:
        stored = _unrolled("proposals", detector, (views_of(panorama.unrolled),), panorama, fields_of)
        return container(**stored).turned(-panorama.roll_rad)
    if (cache := proposal_cache_in_force()) is None:
        return detect(panorama, views_of(panorama))
    stored, angle_rad = cache.proposals(panorama, detector.digest, views_of, fields_of)
    return container(**stored).turned(angle_rad) if angle_rad else container(**stored)


@torch.no_grad()
def frozen_crops(
    encoder: Encoder,
    panorama: Panorama,
    boxes: Tensor,
    views_of: Callable[[Tensor, float], tuple[Tensor, Tensor]],
    crop_px: int,
    margin: float,
    grid: int,
) -> Tensor:
    """A frozen encoder's features of a square crop round each box.

    Args:
        encoder: The frozen network.
        panorama: The image.
        boxes: (N, 7) in the panorama frame.
        views_of: Gives the axes (N, 2) and windows (N, 4) of the crops, from boxes and `margin`.
        crop_px: The side of a crop.
        margin: Context round a box, as a share of its extent.
        grid: Patch tokens are averaged over grid x grid cells.

    Returns:
        (N, 1 + grid * grid, dim) the class token and then the cells, row by row.
    """

    def encode(source: Panorama, boxes: Tensor) -> Tensor:
        features = [boxes.new_zeros(0, 1 + grid**2, encoder.dim)]
        if len(boxes):
            crops = render_views(source.pixels, source.camera, *views_of(boxes, margin), (crop_px, crop_px))
            for summary, patches in map(encoder, crops.split(_CROPS_PER_BATCH.get(crops.device.type, 4))):
                features.append(torch.cat([summary[:, None], F.adaptive_avg_pool2d(patches, grid).flatten(2).mT], 1))
        return torch.cat(features).half()

    if cache_in_force() is None:
        return encode(panorama, boxes).float()
    boxes = turn_boxes(boxes, panorama.roll_rad)
    settings = (crop_px, margin, grid, (100 * box_corners(boxes)).round().long().tolist())
    return _unrolled("crops", encoder, settings, panorama, lambda one: {"crops": encode(one, boxes)})["crops"].float()


def crop_noise(like: Tensor) -> Tensor:
    """Noise with which to jitter boxes before they are cropped.

    Args:
        like: A tensor with the shape and device that are wanted.

    Returns:
        Standard normal values. With a cache in force they are one of its few fixed draws, so that crops recur.
    """
    seeds = cache.jitters if (cache := cache_in_force()) else 2**31
    generator = torch.Generator().manual_seed(int(torch.randint(seeds, ())))
    return torch.randn(like.shape, generator=generator).to(like.device)
