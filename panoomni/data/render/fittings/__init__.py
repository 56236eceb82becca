"""The fitted things of a room, generated anew each time.

Each function returns `Item`s in a wall's frame, in metres: the wall is the plane x = 0, the room is at +x, y runs
along the wall with the thing's centre at 0, and z is up from the floor.
"""

from panoomni.data.render.fittings.bathroom import shower, towels, vanity
from panoomni.data.render.fittings.doors import door
from panoomni.data.render.fittings.kitchen import island, kitchen_run
from panoomni.data.render.fittings.units import UnitStyle, unit_style
from panoomni.data.render.fittings.walls import mirror, radiator, stairs, wall_shelves
from panoomni.data.render.fittings.windows import curtains, window

__all__ = [
    "UnitStyle",
    "curtains",
    "door",
    "island",
    "kitchen_run",
    "mirror",
    "radiator",
    "shower",
    "stairs",
    "towels",
    "unit_style",
    "vanity",
    "wall_shelves",
    "window",
]
