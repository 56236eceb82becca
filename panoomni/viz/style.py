"""What is drawn, and in which colours."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

Colour = tuple[int, int, int]

PALETTE: tuple[Colour, ...] = (
    (0, 190, 255), (255, 140, 0), (255, 215, 0), (255, 80, 120), (170, 120, 255),
    (0, 220, 170), (240, 110, 255), (255, 95, 70), (60, 220, 255), (150, 230, 60),
)  # fmt: skip
TRUTH_COLOUR: Colour = (255, 255, 255)
IGNORED_COLOUR: Colour = (140, 140, 140)
INK: Colour = (22, 24, 29)


@dataclass(frozen=True)
class Mark:
    """A box (7,) by its middle, with its colour and caption, and whether its front is known."""

    box: Tensor
    colour: Colour
    caption: str = ""
    has_front: bool = True


def detection_marks(
    boxes: Tensor, scores: Tensor, labels: Tensor, classes: Sequence[str], fronts: bool = True
) -> list[Mark]:
    """Marks for boxes (N, 7), far ones first so that near ones are drawn over them."""
    marks = [
        Mark(box, PALETTE[label % len(PALETTE)], f"{classes[label]} {score:.2f}, {box[:2].norm():.1f} m", fronts)
        for box, score, label in zip(boxes.cpu(), scores.tolist(), labels.tolist(), strict=True)
    ]
    return sorted(marks, key=lambda mark: -float(mark.box[:2].norm()))
