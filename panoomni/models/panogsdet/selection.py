"""From a box for every cell to a box for every object."""

import torch
from torch import Tensor

from panoomni.geometry.iou import nms_3d, rotated_iou_3d
from panoomni.models.panogsdet.head import Cells, decode_boxes
from panoomni.models.structures import Detections

_MAX_CANDIDATES = 1000


def _by_class(boxes: Tensor, scores: Tensor, score_thr: float) -> Detections:
    """A detection for each class score (N, classes) of each box (N, 7) that reaches `score_thr`, best first."""
    rows, labels = (scores >= score_thr).nonzero().unbind(1)
    found = Detections(boxes[rows], scores[rows, labels], labels)
    return found[found.scores.argsort(descending=True, stable=True)[:_MAX_CANDIDATES]]


def suppress_cells(cells: Cells, score_thr: float, iou_thr: float) -> Detections:
    """TR3D's rule: NMS within each class, on the cells of one panorama."""
    scores = cells.confidences.sigmoid()[:, None] * cells.class_logits.softmax(-1)
    found = _by_class(decode_boxes(cells.codes), scores, score_thr)
    return found[nms_3d(found.boxes, found.scores, iou_thr, found.labels)]


def merge_cells(cells: Cells, score_thr: float, iou_thr: float) -> Detections:
    """NMS across classes, on the cells of one panorama. The boxes that overlap a kept one vote on its box and class."""
    cells = cells[cells.confidences.argsort(descending=True, stable=True)[: _MAX_CANDIDATES // 2]]
    boxes, confidences = decode_boxes(cells.codes), cells.confidences.sigmoid()
    kept = nms_3d(boxes, confidences, iou_thr)
    kept = kept[confidences[kept] >= score_thr]
    overlaps = rotated_iou_3d(boxes[kept, None], boxes[None])
    votes = torch.where(overlaps > iou_thr, overlaps * confidences.square(), 0)[..., None]
    votes = votes / votes.sum(1, keepdim=True).clamp(min=1e-20)
    # Codes average well where yaws would not.
    codes, probs = ((votes * values).sum(1) for values in (cells.codes, cells.class_logits.softmax(-1)))
    boxes, confidences = decode_boxes(codes), confidences[kept]
    kept = nms_3d(boxes, confidences, iou_thr)  # voting draws an object's stray boxes onto it
    return _by_class(boxes[kept], confidences[kept, None] * probs[kept], score_thr)
