"""Going over a room's boxes with what is known of the room: its walls, its mirrors, and how often boxes are right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.iou import rotated_iou_3d, suppress
from panoomni.geometry.outlines import keep_inside
from panoomni.geometry.regions import box_regions, region_iou
from panoomni.geometry.room_layout import RoomLayout
from panoomni.geometry.sampling import sample_wrapped
from panoomni.geometry.structures import Detections
from panoomni.geometry.views import grid_fractions

MIRROR_ID, PICTURE_ID = 19, 11  # in NYU40
LEAST_RAW_SCORE = 0.02
SAME_OBJECT_IOU = 0.6  # of two rectangles on the panorama
_SAME_SHAPE_IOU = 0.5
_DOUBT = 0.25  # this share of a score is below any default threshold, and still counts for average precision


def sample_regions(sphere: Tensor, regions: Tensor) -> Tensor:
    """Read a map at 25 points over the middle of each region.

    Args:
        sphere: (H, 2 * H) over the whole sphere.
        regions: (N, 4) in radians.

    Returns:
        (N, 25).
    """
    across, up = (0.6 * (grid_fractions(5, 5, regions.device) - 0.5)).T
    centre, half_width, bottom, top = regions[..., None].unbind(1)
    uv = ERPCamera().angles_to_uv(centre + 2 * half_width * across, (bottom + top) / 2 + (top - bottom) * up)
    return sample_wrapped(sphere[None], uv)[..., 0]


def _same_object(boxes: Tensor, labels: Tensor, regions: Tensor) -> Tensor:
    """Whether (N, N) boxes (N, 7) with their labels (N,) and regions (N, 4) are of one object, whatever their ranges.

    A chair at a desk fills much the same rectangle. So boxes of two classes must also be alike at one range.
    """
    same = region_iou(regions, regions) > SAME_OBJECT_IOU
    first, second = (same & (labels[:, None] != labels)).nonzero().unbind(1)
    near = torch.cat([boxes[:, :6] / boxes[:, :3].norm(dim=-1, keepdim=True), boxes[:, 6:]], -1)
    return same.index_put((first, second), rotated_iou_3d(near[first], near[second]) > _SAME_SHAPE_IOU)


@dataclass(frozen=True)
class Review:
    """Pushes boxes inside the walls, calibrates their scores, and doubts reflections and second boxes on one object.

    The new score's logit is a linear function of the old one's. tools/reproduce/calibrate_rooms.py fits it.

    Attributes:
        slope, bias: Of that function.
        inside_weight: It is added for a box that stands within the walls.
        class_offsets: Each is added for its class.
    """

    slope: float = 1.0
    bias: float = 0.0
    inside_weight: float = 0.0
    class_offsets: Mapping[str, float] = field(default_factory=dict)

    def __call__(
        self, found: Detections, classes: Sequence[str], layout: RoomLayout | None, nyu40: Tensor | None
    ) -> Detections:
        """Review one room.

        Args:
            found: Its detections, in the panorama frame.
            classes: The name of each label.
            layout: Its layout, if that is known.
            nyu40: (41, h, 2 * h) its probabilities of the NYU40 ids over the sphere, if they are known.

        Returns:
            The same detections with new boxes and scores, best first.
        """
        boxes, inside = keep_inside(found.boxes, layout) if layout else (found.boxes, torch.ones_like(found.scores))
        offsets = boxes.new_tensor([self.class_offsets.get(name, 0.0) for name in classes])[found.labels]
        scores = (self.slope * found.scores.logit(1e-6) + self.bias + self.inside_weight * inside + offsets).sigmoid()
        regions, sound = box_regions(boxes), torch.zeros_like(scores, dtype=torch.bool)
        sound[suppress(_same_object(boxes, found.labels, regions), scores)] = True
        if nyu40 is not None:
            sound &= sample_regions(nyu40[MIRROR_ID], regions).mean(1) < 0.5
        scores = torch.where(sound, scores, _DOUBT * scores)
        return replace(found, boxes=boxes, scores=scores)[scores.argsort(descending=True, stable=True)]
