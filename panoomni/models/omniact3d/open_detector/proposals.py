"""2D proposals: rectangles in perspective views, from a 2D detector or from the ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from panoomni.geometry.boxes import box_points
from panoomni.geometry.camera import ERPCamera, in_view
from panoomni.geometry.iou import suppress
from panoomni.geometry.regions import region_iou, window_regions
from panoomni.geometry.sphere import points_to_angles, wrap_angle
from panoomni.geometry.structures import Panorama, Rows
from panoomni.geometry.views import MAX_WINDOW_RAD, enclosing_window, grid_fractions, to_view_frame, window_rays
from panoomni.models.frozen.detector_2d import ClosedDetector, Detector2D
from panoomni.models.omniact3d.open_detector.rings import Band, Ring, band_for
from panoomni.profiling import stage

_CUT_MARGIN_PX = 6
_CONTEXT = 1.5  # times a rectangle's size
_BLACK = 1.5 / 255
_CELLS, _LEAST_SHOWN, _GUESSED_SHARE = 6, 0.2, 0.3


@dataclass(frozen=True)
class Proposals(Rows):
    """Objects seen in 2D.

    Attributes:
        axes: (N, 2) the view in which each was seen.
        windows: (N, 4) its rectangle there. `panoomni.geometry.views` defines both.
        cut: (N, 4) whether the image ends at the left, right, top or bottom edge, so the object may go on.
        scores: (N,) confidence from 0 to 1.
        labels: (N,) class indices.
        from_labels: (N,) whether it was drawn from the ground truth for training, rather than detected.
    """

    axes: Tensor
    windows: Tensor
    cut: Tensor
    scores: Tensor
    labels: Tensor
    from_labels: Tensor

    @classmethod
    def whole(cls, axes: Tensor, windows: Tensor, scores: Tensor, labels: Tensor) -> "Proposals":
        """Make detected proposals with no edge cut.

        Args:
            axes: (N, 2) in radians.
            windows: (N, 4) in radians.
            scores: (N,) from 0 to 1.
            labels: (N,) class indices.

        Returns:
            The N proposals.
        """
        cut = torch.zeros_like(windows, dtype=torch.bool)
        return cls(axes, windows.clamp(-MAX_WINDOW_RAD, MAX_WINDOW_RAD), cut, scores, labels, cut[:, 0])

    @classmethod
    def none(cls, device: torch.device) -> "Proposals":
        """No proposals."""
        rows = torch.zeros(0, 4, device=device)
        return cls.whole(rows[:, :2], rows, rows[:, 0], rows[:, 0].long())

    @cached_property
    def regions(self) -> Tensor:
        """Where they lie on the panorama (N, 4)."""
        return window_regions(self.axes, self.windows)

    @property
    def spans_rad(self) -> Tensor:
        """Angular widths and heights (N, 2)."""
        return (self.windows[:, ::2] - self.windows[:, 1::2]).clamp(min=1e-3)

    def turned(self, angle_rad: float) -> "Proposals":
        """The same proposals turned counter-clockwise about the camera."""
        return replace(self, axes=torch.stack([wrap_angle(self.axes[:, 0] + angle_rad), self.axes[:, 1]], -1))

    def context_rays(self, grid: int) -> Tensor:
        """Rays (N, grid * grid, 3) in the panorama frame, over each rectangle and a little beyond it."""
        fractions = (grid_fractions(grid, grid, self.axes.device) - 0.5) * _CONTEXT + 0.5
        return window_rays(self.axes, self.windows, fractions)

    def hold(self, rays: Tensor) -> Tensor:
        """Whether each rectangle holds each ray.

        Args:
            rays: (..., P, 3) in the panorama frame.

        Returns:
            (..., N, P) booleans.
        """
        x, y, z = to_view_frame(self.axes, rays[..., None, :, :]).unbind(-1)
        left, right, top, bottom = self.windows.tan()[..., None].unbind(1)
        return (y <= left * x) & (y >= right * x) & (z <= top * x) & (z >= bottom * x)


def edge_probes(margins: Tensor) -> Tensor:
    """Five points beyond each of the four edges of rectangles.

    Args:
        margins: (N, 2) how far beyond, as fractions of the width and the height.

    Returns:
        (N, 20, 2) as fractions of each rectangle, in the order left, right, top and bottom.
    """
    along = torch.linspace(0.1, 0.9, 5, device=margins.device).expand(len(margins), 5)
    across, down = (margin[:, None].expand_as(along) for margin in margins.T)
    xs, ys = torch.cat([-across, 1 + across, along, along], 1), torch.cat([along, along, -down, 1 + down], 1)
    return torch.stack([xs, ys], -1)


def _cut_edges(image: Tensor, boxes: Tensor) -> Tensor:
    """Edges (N, 4) of boxes (N, 4) beyond which the image (3, H, W) has ended or is black."""
    start, size = boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-4)
    margin = _CUT_MARGIN_PX / boxes.new_tensor([image.shape[2], image.shape[1]])
    points = start[:, None] + edge_probes(margin / size) * size[:, None]
    colours = F.grid_sample(image[None], points[None] * 2 - 1, align_corners=False)[0]
    return (colours.amax(0) < _BLACK).unflatten(1, (4, 5)).sum(-1) >= 3


def _shown(images: Tensor) -> list[int]:
    """Which of the views (V, 3, H, W) are neither a mask nor a blank sky."""
    darkest, brightest = images[:, 1, ::4, ::4].flatten(1).aminmax(dim=1)
    return (brightest - darkest > _BLACK).nonzero()[:, 0].tolist()


def _proposals(views: Ring | Band, image: Tensor, axis: Tensor, result: tuple[Tensor, Tensor, Tensor]) -> Proposals:
    boxes, scores, labels = result
    proposals = Proposals.whole(axis.expand(len(boxes), 2), views.windows(boxes), scores, labels)
    return replace(proposals, cut=_cut_edges(image, boxes))


def _in_ring(detector: Detector2D, panorama: Panorama, ring: Ring) -> list[Proposals]:
    with stage("views"):
        shown = _shown(images := ring.render(panorama.pixels, panorama.camera))
    with stage("2D detector"):
        results = detector.detect(images if len(shown) == len(images) else images[shown])
    axes = ring.views(images.device)[0]
    return [_proposals(ring, images[at], axes[at], result) for at, result in zip(shown, results, strict=True)]


def _in_band(detector: ClosedDetector, panorama: Panorama, band: Band) -> list[Proposals]:
    with stage("views"):
        shown = _shown(images := band.cut(whole := band.render(panorama.pixels, panorama.camera)))
    with stage("2D detector"):
        results = detector.detect_in_band(whole, [at * band.step_px for at in shown], band.size_px[1])
    axes = band.axes(images.device)
    return [_proposals(band, images[at], axes[at], result) for at, result in zip(shown, results, strict=True)]


def detect_in_rings(detector: Detector2D, panorama: Panorama, rings: Sequence[Ring]) -> Proposals:
    """Run a 2D detector on every view that is not blank.

    Args:
        detector: The frozen network.
        panorama: The image.
        rings: The views.

    Returns:
        Everything that it sees, with its own label ids and with duplicates.
    """
    device = panorama.image.device
    found = [Proposals.none(device)]
    for ring in rings:
        if isinstance(detector, ClosedDetector) and detector.reads_bands(device) and (band := band_for(ring)):
            found += _in_band(detector, panorama, band)
        else:
            found += _in_ring(detector, panorama, ring)
    return Proposals.cat(found)


def merge_duplicates(proposals: Proposals) -> Proposals:
    """Keep one proposal for each object, from the view that shows it best.

    Args:
        proposals: Those of all views.

    Returns:
        The proposals that are kept.
    """
    rays = window_rays(proposals.axes, proposals.windows, grid_fractions(6, 6, proposals.axes.device))
    inside = proposals.hold(rays).float().mean(-1).T  # [i, j]: the share of j that lies in i
    is_piece = proposals.cut[:, :2].any(-1)
    other_view = (proposals.axes[:, None] != proposals.axes).any(-1)
    alike = inside * inside.T > torch.where(other_view, 0.4, 0.65)
    clashes = (proposals.labels[:, None] == proposals.labels) & (alike | (is_piece & (inside > 0.6)))
    # Half an armchair passes for a sofa. In a view that looks down, its rectangle is looser than its region.
    askew = (proposals.axes[:, 1] < 0) & (region_iou(proposals.regions, proposals.regions) > 0.4)
    clashes |= is_piece & ~is_piece[:, None] & (alike | askew)
    off_centre_rad = proposals.windows[:, :2].mean(-1).abs()
    merit = proposals.scores - 0.1 * off_centre_rad - is_piece * (0.5 - 0.2 * proposals.spans_rad[:, 0])
    # A narrow view shows only the top of a near object, which would pass for a far one. A lower view shows more.
    lower = (proposals.axes[:, None, 1] < proposals.axes[:, 1]) & (proposals.labels[:, None] == proposals.labels)
    as_sure = proposals.scores[:, None] > proposals.scores - 0.1
    is_top = proposals.cut[:, 3] & (lower & as_sure & (inside > 0.8)).any(0)
    return proposals[~is_top][suppress(clashes[~is_top][:, ~is_top], merit[~is_top])]


def label_proposals(boxes: Tensor, labels: Tensor, outlines: Tensor, jitter: float = 0.0) -> Proposals:
    """The proposals that a 2D detector would give for ground-truth boxes, each in a view aimed at its centre.

    Args:
        boxes: (N, 7) in the panorama frame.
        labels: (N,) class indices.
        outlines: (N, P, 3) the outline of each box's class, in half sizes.
        jitter: The noise on each edge, as a fraction of the rectangle's size.

    Returns:
        N proposals, marked `from_labels`.
    """
    axes = torch.stack(points_to_angles(boxes[:, :3]), -1)
    windows = enclosing_window(axes, box_points(boxes, outlines))
    if jitter:
        spans = (windows[:, ::2] - windows[:, 1::2]).repeat_interleave(2, -1)
        windows = windows + (jitter * torch.randn_like(windows)).clamp(-0.4, 0.4) * spans
    proposals = Proposals.whole(axes, windows, torch.ones_like(boxes[:, 0]), labels)
    return replace(proposals, from_labels=~proposals.from_labels)


def visible_parts(proposals: Proposals, boxes: Tensor, camera: ERPCamera) -> tuple[Proposals, Tensor]:
    """Shrink ground-truth rectangles to what nearer ones leave of them. Some stay whole, as a detector may guess.

    Args:
        proposals: N rectangles.
        boxes: (N, 7) the object of each, in the panorama frame.
        camera: The panorama's, beyond whose latitude limits nothing shows.

    Returns:
        The N new rectangles, and whether (N,) enough of each object shows for a detector to find it.
    """
    fractions, ranges_m = grid_fractions(_CELLS, _CELLS, boxes.device), boxes[:, :2].norm(dim=-1)
    rays = window_rays(proposals.axes, proposals.windows, fractions)
    free = ~(proposals.hold(rays) & (ranges_m < ranges_m[:, None])[..., None]).any(1)
    inside = in_view(camera.project(rays))
    shown = (free & inside).float().mean(-1) >= _LEAST_SHOWN
    kept = (inside & (free | (torch.rand_like(ranges_m) < _GUESSED_SHARE)[:, None]) | ~shown[:, None])[..., None]
    first, last = torch.where(kept, fractions, 1).amin(1), torch.where(kept, fractions, 0).amax(1)
    ends = torch.stack([first - 0.5 / _CELLS, last + 0.5 / _CELLS], -1)
    edges = proposals.windows.tan().unflatten(1, (2, 2))
    return replace(proposals, windows=torch.lerp(edges[..., :1], edges[..., 1:], ends).atan().flatten(1)), shown
