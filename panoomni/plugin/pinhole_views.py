"""Cutting a panorama into the images of a ring of pinhole cameras, with their calibration and labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch
from mmdet3d.registry import TRANSFORMS
from mmengine.structures import InstanceData
from numpy.typing import NDArray
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import EDGES, box_corners
from panoomni.geometry.camera import ERPCamera, in_view
from panoomni.geometry.views import MAX_WINDOW_RAD, view_basis, view_positions
from panoomni.plugin.samples import from_boxes_3d
from panoomni.plugin.transforms import PackERPInputs, Sample

# From x ahead, y left and z up, to a camera's x right, y down and z ahead.
CAMERA_FROM_VIEW = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]], np.float32)
_MAX_FOV_DEG = 150
_NEAR_M = 0.01  # a box is cut off at this depth before it is projected


@dataclass(frozen=True)
class _Ring:
    """Level cameras with square pixels at the panorama's centre. The first looks ahead, and each next further left."""

    count: int
    fov_deg: float
    height: int
    width: int
    horizon: float

    @property
    def focal_px(self) -> float:
        return self.width / 2 / math.tan(math.radians(self.fov_deg) / 2)

    @property
    def axes(self) -> Tensor:
        return torch.tensor([[math.tau * view / self.count, 0] for view in range(self.count)])

    @property
    def window(self) -> Tensor:
        edges_px = [self.width / 2, -self.width / 2, self.horizon * self.height, (self.horizon - 1) * self.height]
        return (torch.tensor(edges_px) / self.focal_px).atan()

    def matrices(self) -> dict[str, NDArray[np.float32]]:
        """(views, 4, 4) under mmdet3d's names. Pixel centres are at whole numbers, as in a real calibration."""
        cam2img, view_from_pano = np.tile(np.eye(4, dtype=np.float32), (2, self.count, 1, 1))
        cam2img[:, 0, 0] = cam2img[:, 1, 1] = self.focal_px
        cam2img[:, :2, 2] = self.width / 2 - 0.5, self.horizon * self.height - 0.5
        view_from_pano[:, :3, :3] = view_basis(self.axes).numpy()
        lidar2cam = CAMERA_FROM_VIEW @ view_from_pano
        return {"cam2img": cam2img, "lidar2cam": lidar2cam, "lidar2img": cam2img @ lidar2cam}


@lru_cache(maxsize=4)
def _lookup(ring: _Ring, camera: ERPCamera, height: int, width: int) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """For the views stacked from top to bottom: each pixel's place in a panorama of this size, and if it has one."""
    uv = view_positions(camera, ring.axes, ring.window.expand(ring.count, 4), (ring.height, ring.width)).flatten(0, 1)
    x, y = (uv * torch.tensor([width, height]) - 0.5).unbind(-1)
    return torch.stack([x, y.clamp(0, height - 1)], -1).numpy(), in_view(uv).to(torch.uint8).numpy()


def _cut(ring: _Ring, image: NDArray[np.uint8], camera: ERPCamera) -> NDArray[np.uint8]:
    """The views (views, height, width, 3) of a panorama (H, W, 3)."""
    # A view is finest at its sides. Detail beyond that would alias.
    px_per_rad, (low, high) = ring.focal_px / math.cos(math.radians(ring.fov_deg) / 2) ** 2, camera.lat_limits_rad
    spans = zip(image.shape[:2], (high - low, math.tau), strict=True)
    height, width = (max(round(size / max(round(size / span / px_per_rad), 1)), 1) for size, span in spans)
    small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    places, seen = _lookup(ring, camera, height, width)
    views = cv2.remap(small, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)  # type: ignore[call-overload]
    views = np.asarray(cv2.bitwise_and(views, views, mask=seen), np.uint8)
    return views.reshape(ring.count, ring.height, ring.width, 3)


def _view_labels(boxes: Tensor, lidar2img: Tensor, height: int, width: int) -> InstanceData:
    """A row for each box (N, 7) in each view whose image holds its centre."""
    projections, size_px = lidar2img[:, :3, :3].mT, boxes.new_tensor([width, height])
    centres = boxes[:, :3] @ projections
    centres_px = centres[..., :2] / centres[..., 2:]
    inside = (centres[..., 2] > _NEAR_M) & ((centres_px >= -0.5) & (centres_px < size_px - 0.5)).all(-1)
    views, rows = inside.nonzero().unbind(-1)
    ends = (box_corners(boxes[rows]) @ projections[views])[:, torch.tensor(EDGES)]
    # An end behind the camera slides along its edge to the near plane. An edge wholly behind it does not count.
    depths, others, is_behind = ends[..., 2:], ends.flip(2), ends[..., 2:] < _NEAR_M
    ends = torch.where(is_behind, ends.lerp(others, (_NEAR_M - depths) / (others[..., 2:] - depths)), ends)
    pixels = ends[..., :2] / ends[..., 2:]
    pixels = torch.where(is_behind.all(2, keepdim=True), centres_px[views, rows, None, None], pixels).flatten(1, 2)
    rectangles = torch.cat([pixels.amin(1), pixels.amax(1)], -1).clamp(min=0).minimum(size_px.repeat(2))
    return InstanceData(
        views=views, rows=rows, bboxes=rectangles, centers_2d=centres_px[views, rows], depths=centres[views, rows, 2]
    )


@TRANSFORMS.register_module()
class PackPinholeViews(PackERPInputs):
    """Takes the place of `PackERPInputs`, and packs `inputs['img']` (views, 3, H, W) for `PinholeViews`.

    The views are level, so that boxes stay upright in them. The first looks along x, and each next one further left.
    They are black beyond the panorama's latitude limits.

    The sample is still the panorama's, and gains `cam2img`, `lidar2cam` and `lidar2img`, each (views, 4, 4). Its
    `gt_view_instances` has a row for each object in each view whose image holds its centre: `views`, its `rows` in
    `gt_instances_3d`, `bboxes` and `centers_2d` in pixels, and `depths` in metres along the view's axis.

    Args:
        image_size: The height and width of each view, in pixels, which are square.
        views: How many there are.
        fov_deg: The horizontal field of view of each.
        horizon: Where the horizon lies, as a fraction of the height from the top.
    """

    def __init__(self, image_size: Sequence[int], views: int = 6, fov_deg: float = 70, horizon: float = 0.5) -> None:
        super().__init__()
        if views * fov_deg < 360 or not 0 < fov_deg <= _MAX_FOV_DEG:
            raise PanoOmniError(
                f"{views} views of {fov_deg:g} degrees cannot show the whole circle. Give PackPinholeViews a fov_deg "
                f"of at most {_MAX_FOV_DEG}, and enough views for 360 degrees in all."
            )
        if len(image_size) != 2 or min(image_size) < 1 or not 0 <= horizon <= 1:
            raise PanoOmniError("Give PackPinholeViews an image_size of (height, width), and a horizon from 0 to 1.")
        self.ring = _Ring(views, fov_deg, image_size[0], image_size[1], horizon)
        if self.ring.window.abs().max() > MAX_WINDOW_RAD:
            raise PanoOmniError("These views reach too near a pole. Give PackPinholeViews a lower image_size.")

    def transform(self, results: Sample) -> Sample:
        ring, packed = self.ring, super().transform(results)
        sample, matrices = packed["data_samples"], ring.matrices()
        sample.set_metainfo({**matrices, "num_views": ring.count, "img_shape": (ring.height, ring.width)})
        boxes = from_boxes_3d(sample.gt_instances_3d.bboxes_3d)
        sample.gt_view_instances = _view_labels(boxes, torch.from_numpy(matrices["lidar2img"]), ring.height, ring.width)
        if "full_img" not in sample:
            sample.full_img = packed["inputs"]["img"]
        views = _cut(ring, results["img"], results["erp_camera"])
        return {"inputs": {"img": torch.from_numpy(views).permute(0, 3, 1, 2)}, "data_samples": sample}
