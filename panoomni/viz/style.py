"""What is drawn, and in which colours."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from PIL import ImageFont
from torch import Tensor

from panoomni.io.results import Objects
from panoomni.io.tables import printable

Colour = tuple[int, int, int]

# Spread out in CIELAB, and light enough to carry dark text.
PALETTE: tuple[Colour, ...] = (
    (0, 190, 255), (255, 140, 0), (255, 215, 0), (255, 80, 120), (170, 120, 255),
    (0, 220, 170), (240, 110, 255), (150, 230, 60), (190, 130, 70), (0, 180, 45),
    (255, 60, 30), (195, 195, 120), (255, 180, 240), (0, 160, 130), (185, 110, 170),
    (125, 150, 0), (250, 30, 175), (255, 165, 135), (210, 50, 255), (90, 240, 255),
)  # fmt: skip
GT_COLOUR: Colour = (255, 255, 255)
IGNORED_COLOUR: Colour = (140, 140, 140)
ROOM_COLOUR: Colour = (235, 235, 235)
INK: Colour = (22, 24, 29)
TEXT: Colour = (220, 223, 230)
MAX_CAPTIONS = 16  # more boxes than this are a crowd


@dataclass(frozen=True)
class Mark:
    """One box to draw.

    Attributes:
        box: (7,) in the panorama frame, by its centre, in metres and radians.
        colour: Its 8-bit RGB.
        caption: The text above it.
        has_front: Whether its yaw tells front from back.
        name: Its class, by which the viewer filters.
        score: Its score, by which the viewer filters.
        number: Its id in the printed table, which stands for the caption in a crowd.
    """

    box: Tensor
    colour: Colour
    caption: str = ""
    has_front: bool = True
    name: str = ""
    score: float = 1.0
    number: int | None = None


def class_colours(labels: Sequence[int]) -> dict[int, Colour]:
    """Each label's place in the palette. A label beyond its end takes a colour that is not in use, while any is."""
    colours: dict[int, Colour] = {}
    for label in sorted(set(labels)):
        start = label % len(PALETTE)
        free = (one for one in PALETTE[start:] + PALETTE[:start] if one not in colours.values())
        colours[label] = next(free, PALETTE[start])
    return colours


def name_colours(names: Iterable[str]) -> dict[str, Colour]:
    """The colour of each class of a map, with the commonest first. Those beyond the palette's end repeat it."""
    return {name: PALETTE[rank % len(PALETTE)] for rank, (name, _) in enumerate(Counter(names).most_common())}


def detection_marks(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    classes: Sequence[str],
    fronts: bool = True,
    track_ids: Sequence[int] | None = None,
) -> list[Mark]:
    """Give each prediction its class's colour and a caption.

    Args:
        boxes: (N, 7) boxes in the panorama frame, in metres and radians.
        scores: (N,) from 0 to 1.
        labels: (N,) class indices.
        classes: The name of each class index.
        fronts: Whether a yaw tells front from back.
        track_ids: In a video, each object's number.

    Returns:
        The marks, far ones first so that near ones are drawn over them.
    """
    marks, colours = [], class_colours(labels.tolist())
    for index, (box, score, label) in enumerate(zip(boxes.cpu(), scores.tolist(), labels.tolist(), strict=True)):
        name, number = printable(classes[label]), index + 1 if track_ids is None else track_ids[index]
        caption = f"{name}{'' if track_ids is None else f' #{number}'} {score:.2f}, {box[:2].norm():.1f} m"
        marks.append(Mark(box, colours[label], caption, fronts, name, score, number))
    return sorted(marks, key=lambda mark: -float(mark.box[:2].norm()))


def object_marks(objects: Objects) -> list[Mark]:
    """The marks that draw a result."""
    found, classes = objects.found, objects.classes
    marks = detection_marks(found.boxes, found.scores, found.labels, classes, objects.has_fronts, objects.track_ids)
    frontless = {printable(name) for name in classes if not objects.has_front(name)}
    return [replace(mark, has_front=mark.name not in frontless) for mark in marks]


@cache
def label_font(size_px: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """The font of all labels."""
    try:
        return ImageFont.load_default(size_px)
    except TypeError:  # before Pillow 10.1 it has one tiny size
        from matplotlib import get_data_path

        return ImageFont.truetype(str(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf")), size_px)
