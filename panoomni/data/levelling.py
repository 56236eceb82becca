"""Levelling a tilted camera's panorama, quickly enough to do it each time that the image is loaded."""

import math

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sphere import angles_to_rays

_KNOTS = 320  # columns that are located exactly; between them a row's path through the source is as good as straight
_BAND_ROWS = 16  # so that the positions of a band stay in the processor's cache


def _knots(camera: ERPCamera, size_px: tuple[int, int], step_px: int, turn: ArrayLike) -> NDArray[np.float32]:
    """The source column and row (H, K, 2) of every `step_px`-th column, from one step before the image to one after."""
    height, width = size_px
    across = (torch.arange(math.ceil(width / step_px) + 2) - 0.5) * step_px / width
    lon, lat = camera.uv_to_angles(torch.stack([across, across], -1))[0], camera.pixel_angles(height, 1)[1]
    rays = angles_to_rays(*torch.broadcast_tensors(lon, lat))
    uv = camera.project(rays @ torch.tensor(np.asarray(turn, np.float32)))
    uv[:, 1:, 0] -= uv[..., 0].diff().round().cumsum(1)  # with no jump at the seam, it can be interpolated
    uv[..., 0] -= uv[..., 0].mean(1, keepdim=True).floor()
    return (uv * torch.tensor([width, height]) - 0.5).numpy()


def level_panorama(image: NDArray[np.uint8], camera: ERPCamera, level_from_camera: ArrayLike) -> NDArray[np.uint8]:
    """Resample a tilted camera's panorama, bilinearly, as a level camera would have taken it.

    Unlike `Placement.level`, it keeps the latitudes and the size, so that all of a rig's frames have the same.

    Args:
        image: (H, W, 3) the tilted panorama.
        camera: Its latitude limits.
        level_from_camera: (3, 3) the rotation from the camera's frame to the panorama frame.

    Returns:
        The level panorama (H, W, 3), which is black where the camera saw nothing.
    """
    height, width = image.shape[:2]
    step_px = max(width // _KNOTS, 1)
    knots, level = _knots(camera, (height, width), step_px, level_from_camera), np.empty_like(image)
    for start in range(0, height, _BAND_ROWS):
        coarse, band = knots[start : start + _BAND_ROWS], level[start : start + _BAND_ROWS]
        positions = cv2.resize(coarse, (coarse.shape[1] * step_px, len(coarse)))[:, step_px : step_px + width]
        rows, unseen = positions[..., 1], None
        if coarse[..., 1].min() < 0 or coarse[..., 1].max() > height - 1:
            unseen = np.abs(rows - (height - 1) / 2) > height / 2 + 1e-3
            rows.clip(0, height - 1, out=rows)  # only the columns wrap
        cv2.remap(image, positions, None, cv2.INTER_LINEAR, band, cv2.BORDER_WRAP)  # type: ignore[call-overload]
        if unseen is not None:
            cv2.subtract(band, band, band, unseen.view(np.uint8))
    return level
