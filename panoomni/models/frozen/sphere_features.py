"""Frozen DINOv2 features over the whole sphere."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from panoomni.geometry.sampling import to_sphere, wrap_columns
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.cache import cache_in_force
from panoomni.models.frozen.dinov2 import DINOv2
from panoomni.models.frozen.features import frozen_map

_MARGIN_TOKENS = 2  # seen twice, so that an object on the seam has both its halves in view


def sphere_images(panoramas: Sequence[Panorama], rows: int) -> Tensor:
    """Resample panoramas to the whole sphere.

    Args:
        panoramas: B panoramas of any size and latitude limits.
        rows: The rows from pole to pole.

    Returns:
        RGB (B, 3, rows, 2 * rows) from 0 to 1, which is black where the camera did not see.
    """
    return torch.stack([to_sphere(one.pixels, one.camera, rows) for one in panoramas])


def sphere_features(encoder: DINOv2, panoramas: Sequence[Panorama], token_rows: int) -> Tensor:
    """Encode panoramas over the whole sphere, through the cache if one is in force.

    Args:
        encoder: The frozen network.
        panoramas: B panoramas of any size and latitude limits.
        token_rows: The tokens from pole to pole.

    Returns:
        Patch tokens (B, encoder.dim, token_rows, 2 * token_rows).
    """

    def encode(batch: Sequence[Panorama]) -> Tensor:
        images = wrap_columns(sphere_images(batch, token_rows * encoder.patch_px), _MARGIN_TOKENS * encoder.patch_px)
        return encoder(images, is_sphere=True)[1][..., _MARGIN_TOKENS:-_MARGIN_TOKENS]

    if cache_in_force() is None:
        return encode(panoramas)
    stored = partial(frozen_map, "sphere", encoder, (token_rows,), half=True)
    return torch.stack([stored(panorama, lambda one: encode([one])[0]) for panorama in panoramas])
