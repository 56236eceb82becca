"""From a box for every cell to a box for every object."""

import torch
from torch import Tensor

from panoomni.geometry.iou import mutual_iou_3d, nms_3d, suppress
from panoomni.geometry.structures import Detections
from panoomni.models.panogsdet.head import Cells, decode_boxes

_MAX_CANDIDATES = 1000
# A chair may be half under its desk, so boxes whose classes hardly agree must overlap more to be one object.
_MIN_AGREEMENT, _UNLIKE_IOU = 0.3, 0.5


def by_class(boxes: Tensor, scores: Tensor, score_thr: float) -> Detections:
    """Make a detection of each class of each box.

    Args:
        boxes: (N, 7) in metres and radians.
        scores: (N, classes).
        score_thr: The least score to keep.

    Returns:
        The detections, best first, in the frame of `boxes`.
    """
    rows, labels = (scores >= score_thr).nonzero().unbind(1)
    found = Detections(boxes[rows], scores[rows, labels], labels)
    return found[found.scores.argsort(descending=True, stable=True)[:_MAX_CANDIDATES]]


def suppress_cells(cells: Cells, score_thr: float, iou_thr: float) -> Detections:
    """Select boxes by TR3D's rule, which is NMS within each class.

    Args:
        cells: The head's predictions for one panorama.
        score_thr: The least score to keep. A score is the confidence times the class probability.
        iou_thr: Of boxes whose 3D IoU is above this, the best is kept.

    Returns:
        The detections, best first, in the cells' frame.
    """
    scores = cells.confidences.sigmoid()[:, None] * cells.class_logits.softmax(-1)
    found = by_class(decode_boxes(cells.codes), scores, score_thr)
    return found[nms_3d(found.boxes, found.scores, iou_thr, found.labels)]


def _shared_object(boxes: Tensor, probs: Tensor, iou_thr: float) -> Tensor:
    """The IoU (N, N) of boxes (N, 7) with classes (N, classes) that are of one object, and 0 for other pairs."""
    overlaps, alike = mutual_iou_3d(boxes), torch.minimum(probs[:, None], probs).sum(-1) > _MIN_AGREEMENT
    return overlaps * (overlaps > torch.where(alike, iou_thr, max(iou_thr, _UNLIKE_IOU)))


def merge_cells(cells: Cells, score_thr: float, iou_thr: float) -> Detections:
    """Select boxes by NMS across classes. The boxes that overlap a kept one vote on its box and its class.

    Args:
        cells: The head's predictions for one panorama.
        score_thr: The least score to keep.
        iou_thr: Boxes whose 3D IoU is above this are one object. If their classes disagree, it must also be above 0.5.

    Returns:
        The detections, best first, in the cells' frame.
    """
    cells = cells[cells.confidences.argsort(descending=True, stable=True)[: _MAX_CANDIDATES // 2]]
    confidences, probs = cells.confidences.sigmoid(), cells.class_logits.softmax(-1)
    overlaps = _shared_object(decode_boxes(cells.codes), probs, iou_thr)
    kept = suppress(overlaps > 0, confidences)
    kept = kept[confidences[kept] >= score_thr]
    votes = (overlaps[kept] * confidences.square())[..., None]
    votes = votes / votes.sum(1, keepdim=True).clamp(min=1e-20)
    # Codes average well where yaws would not.
    codes, probs = ((votes * values).sum(1) for values in (cells.codes, probs))
    boxes, confidences = decode_boxes(codes), confidences[kept]
    kept = suppress(_shared_object(boxes, probs, iou_thr) > 0, confidences)  # voting draws stray boxes onto an object
    # Doubt between two names, such as desk and table, is only half a doubt that something is there.
    shares = probs[kept] / probs[kept].amax(-1, keepdim=True).sqrt()
    return by_class(boxes[kept], confidences[kept, None] * shares, score_thr)
