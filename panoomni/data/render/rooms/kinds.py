"""The kinds of room: how common each is, its proportions, and how it is furnished."""

from collections.abc import Callable
from dataclasses import dataclass

from numpy.random import Generator

from panoomni.data.render.rooms import furnishing as fill
from panoomni.data.render.rooms.groups import fitted_kitchen
from panoomni.data.render.rooms.room import Room

Furnisher = Callable[[Room], None]
Zone = tuple[float, float, Furnisher | None]  # its length, its width, and what fills it
Range = tuple[float, float]


def _plain(
    furnish: Furnisher | None, lengths_m: Range, widths_m: Range, wings: float
) -> Callable[[Generator], list[Zone]]:
    """One zone. At the probability `wings` it has a narrower one at an end, or is a U."""

    def zones(rng: Generator) -> list[Zone]:
        # Small rooms are the commoner, and a long room tends to be wide.
        shares = (0.65 * rng.beta(1.1, 2.1) + 0.35 * rng.random(2)) * 1.25 - 0.12
        length_m, width_m = (
            low + share * (high - low)
            for (low, high), share in zip((lengths_m, widths_m), shares.clip(0, 1), strict=True)
        )
        length_m, width_m = (length_m, width_m) if rng.random() < 0.6 else (width_m, length_m)
        if rng.random() > wings or width_m < 1.9:
            return [(length_m, width_m, furnish)]
        length_m = max(0.85 * length_m, min(length_m, lengths_m[0]))
        wing = (rng.uniform(0.25, 0.55) * length_m, max(rng.uniform(0.3, 0.7) * width_m, 1.1), None)
        arm = [(max(0.4 * length_m, 1.2), rng.uniform(0.8, 1) * width_m, None)] * (rng.random() < 0.15)
        return [(length_m, width_m, furnish), wing, *arm]

    return zones


def _open_plan(rng: Generator) -> list[Zone]:
    width_m = rng.uniform(3.6, 6.2)
    parts: list[tuple[Range, Furnisher]] = [((2.6, 4.2), fill.kitchen), ((3.6, 5.6), fill.living_room)]
    if rng.random() < 0.6:
        parts.insert(1, ((2.4, 3.4), fill.dining_room))
    elif rng.random() < 0.3:
        parts.append(((2.8, 3.8), fill.bedroom))
    widths_m = [width_m if rng.random() < 0.55 else max(width_m * rng.uniform(0.55, 0.9), 2.8) for _ in parts]
    return [(rng.uniform(*lengths_m), one, furnish) for (lengths_m, furnish), one in zip(parts, widths_m, strict=True)]


def _corridor(rng: Generator) -> list[Zone]:
    if rng.random() < 0.35:
        return _plain(fill.hallway, (2.5, 5.5), (1.9, 3.5), 0.6)(rng)
    width_m = rng.uniform(1.1, 2.3)
    turn = [(width_m, width_m + rng.uniform(1.5, 5), fill.hallway)] * (rng.random() < 0.45)
    return [(rng.uniform(3.5, 13), width_m, fill.hallway), *turn]


def _unfurnished(rng: Generator) -> list[Zone]:
    return _plain(fitted_kitchen if rng.random() < 0.35 else None, (3, 8), (2.6, 5.5), 0.4)(rng)


@dataclass(frozen=True)
class Kind:
    """A kind of room.

    Attributes:
        share: Of all rooms.
        zones: Draws its zones.
        extras: The roles of the further pieces that a crowded one has.
        doors: The least and the greatest number of doors.
        closet: The probability of a built-in closet.
        highest_m: The highest that its ceiling gets.
        is_public: Whether it is in an office or the like, and not in a home.
        is_fitted: Whether units line its walls, so that windows go where they leave space.
        needs: The classes without which it would not be such a room.
    """

    share: float
    zones: Callable[[Generator], list[Zone]]
    extras: tuple[str, ...] = ()
    doors: tuple[int, int] = (1, 2)
    closet: float = 0.05
    highest_m: float = 3.3
    is_public: bool = False
    is_fitted: bool = False
    needs: tuple[str, ...] = ()


_HOME = ("dresser", "cabinet", "shelves", "chair", "chair", "coffee_table", "floor_lamp", "large_prop")
_WORK = ("cabinet", "cabinet", "shelves", "chair", "table", "large_prop")
KINDS = {
    "bedroom": Kind(0.22, _plain(fill.bedroom, (3, 6.2), (2.6, 4.8), 0.35), _HOME, closet=0.25, needs=("bed",)),
    "living room": Kind(
        0.15, _plain(fill.living_room, (3.8, 8), (3.2, 5.8), 0.25), _HOME, highest_m=3.8, needs=("sofa",)
    ),
    "open plan": Kind(0.14, _open_plan, _HOME, (1, 3), 0.1, 3.8, needs=("sofa", "sink")),
    "kitchen": Kind(0.11, _plain(fill.kitchen, (2.9, 6), (2.2, 4.6), 0.2), is_fitted=True, needs=("sink",)),
    "bathroom": Kind(
        0.11, _plain(fill.bathroom, (2.1, 4.2), (1.7, 3.1), 0.15), (), (1, 1), 0, 2.9, is_fitted=True, needs=("sink",)
    ),
    "study": Kind(0.06, _plain(fill.study, (2.9, 6), (2.4, 4.6), 0.2), _WORK, closet=0.12, needs=("desk",)),
    "office": Kind(
        0.04, _plain(fill.office, (5, 17), (4, 10), 0.2), _WORK, (1, 3), 0.1, 4, is_public=True, needs=("desk",)
    ),
    "classroom": Kind(
        0.01, _plain(fill.classroom, (6, 13), (5, 9), 0.05), _WORK, highest_m=4, is_public=True, needs=("desk",)
    ),
    "meeting room": Kind(
        0.015, _plain(fill.meeting_room, (4.5, 10), (3.4, 6), 0.05), _WORK, is_public=True, needs=("table",)
    ),
    "cafe": Kind(
        0.015, _plain(fill.cafe, (6, 16), (4.5, 11), 0.25), _HOME, (1, 3), 0, 4.5, is_public=True, needs=("table",)
    ),
    "hall": Kind(0.02, _plain(fill.lobby, (9, 20), (6, 16), 0.25), _WORK, (2, 5), 0, 5, is_public=True),
    "corridor": Kind(0.05, _corridor, (), (3, 7), 0.25),
    "empty": Kind(0.06, _unfurnished, (), (1, 3), 0.45),
}
