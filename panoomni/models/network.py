"""What the two methods' networks have in common."""

import copy
import importlib
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any, ClassVar, TypeVar

from mmengine.registry import MODELS
from torch import nn

from panoomni.errors import PanoOmniError
from panoomni.models.migrations import upgrade_part

Spec = Mapping[str, Any]
NetworkT = TypeVar("NetworkT", bound="Network")


def check_part(name: str, parts: Collection[str]) -> str:
    """`name`, if it is one of a model's `parts`."""
    if name not in parts:
        raise PanoOmniError(f"The model has no '{name}' to train, only {', '.join(parts)}. Set stages.{name} to None.")
    return name


def ready_to_build(spec: Spec) -> dict[str, Any]:
    """A part's `spec` in today's layout. This registers the papers' ablations if its type may be one of them."""
    spec = upgrade_part(spec)
    if spec["type"] not in MODELS.module_dict:
        importlib.import_module("panoomni_ablations")
    return spec


def _defaults(kind: type) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters.values()
    passes_on = any(one.kind is one.VAR_KEYWORD for one in parameters) and kind is not nn.Module
    own = {one.name: one.default for one in parameters if one.default is not one.empty}
    return (_defaults(kind.__mro__[1]) if passes_on else {}) | own


def with_defaults(module: Any, spec: Spec) -> dict[str, Any]:
    """The `spec` that built `module` with its defaults written out, so that a change of them alters no stored model.

    A sub-config is found under its argument's name. It is a dataclass, or a module's keyword-only arguments.
    """
    full = {**_defaults(type(module)), **spec, **getattr(module, "filled_in", {})}
    for name, given in full.items():
        held: Any = getattr(module, name, None)
        if is_dataclass(held):
            full[name] = asdict(held)  # type: ignore[arg-type]
        elif isinstance(held, nn.Module) and isinstance(given, Mapping | None) and type(held).__init__.__kwdefaults__:
            full[name] = {**type(held).__init__.__kwdefaults__, **(given or {})}  # type: ignore[dict-item]
    return full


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
    confident_score: float
    has_fronts: ClassVar[bool] = False
    detector: Any

    def __init__(self, score_thr: float, nms_iou_thr: float, max_boxes: int) -> None:
        super().__init__()
        self.score_thr, self.nms_iou_thr, self.max_boxes = score_thr, nms_iou_thr, max_boxes
        self.spec: dict[str, Any] = {"score_thr": score_thr, "nms_iou_thr": nms_iou_thr, "max_boxes": max_boxes}

    def _build_part(self, build: Callable[[dict[str, Any]], Any], name: str, spec: Spec | None, **derived: int) -> Any:
        if spec is None:
            return None
        spec = ready_to_build({**derived, **spec})
        module = build(dict(spec))
        self.spec[name] = with_defaults(module, spec)
        return module

    @property
    def classes(self) -> tuple[str, ...]:
        """Class names, in the order of the labels."""
        return self.detector.classes

    def down_to(self: NetworkT, score_thr: float) -> NetworkT:
        """A network with these very parts and another threshold, so that threads which share one do not interfere."""
        other = copy.copy(self)
        other.score_thr = score_thr
        return other

    def part(self, name: str) -> nn.Module:
        """The part that the stage `name` trains."""
        parts = dict(self.named_children())
        return parts[check_part(name, parts)]
