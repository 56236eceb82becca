"""What the two methods' networks have in common."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

from torch import nn

from panoomni.errors import PanoOmniError

Spec = Mapping[str, Any]


def check_part(name: str, parts: Collection[str]) -> str:
    """`name`, if it is one of a model's `parts`."""
    if name not in parts:
        raise PanoOmniError(f"The model has no '{name}' to train, only {', '.join(parts)}. Set stages.{name} to None.")
    return name


class Network(nn.Module):
    """Parts that are built from specs and trained one at a time, in the order in which they were added.

    Args:
        score_thr: Boxes below this score are dropped.
        nms_iou_thr: Of boxes of one class that overlap more than this in 3D, the best is kept.
        max_boxes: The most boxes for one panorama.

    Attributes:
        method: Its name in a model file.
        confident_score: The least score that `panoomni detect` reports by default.
        has_fronts: Whether a box's yaw tells its front from its back.
        spec: The arguments that rebuild it, with all defaults written out.
        detector: The part that knows the classes.
    """

    method: ClassVar[str]
    confident_score: ClassVar[float]
    has_fronts: ClassVar[bool] = False
    detector: Any

    def __init__(self, score_thr: float, nms_iou_thr: float, max_boxes: int) -> None:
        super().__init__()
        self.score_thr, self.nms_iou_thr, self.max_boxes = score_thr, nms_iou_thr, max_boxes
        self.spec: dict[str, Any] = {"score_thr": score_thr, "nms_iou_thr": nms_iou_thr, "max_boxes": max_boxes}

    def _build_part(self, build: Callable[[dict[str, Any]], Any], name: str, spec: Spec | None, **derived: int) -> Any:
        if spec is None:
            return None
        module = build({**derived, **spec})
        self.spec[name] = module.resolve_spec({**derived, **spec})
        return module

    @property
    def classes(self) -> tuple[str, ...]:
        """Class names, in the order of the labels."""
        return self.detector.classes

    def part(self, name: str) -> nn.Module:
        """The part that the stage `name` trains."""
        parts = dict(self.named_children())
        return parts[check_part(name, parts)]
