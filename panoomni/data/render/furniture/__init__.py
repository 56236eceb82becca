"""Furniture that is generated anew each time, since a detector would learn the libraries' few meshes by heart."""

from collections.abc import Callable

from numpy.random import Generator

from panoomni.data.render.furniture import appliances, bathroom, beds, chairs, lamps, sofas, storage, tables
from panoomni.data.render.furniture.parts import assembled
from panoomni.data.render.mesh import Mesh

GENERATORS: dict[str, Callable[[Generator, str], list[Mesh]]] = {
    "bed": beds.bed,
    "chair": chairs.chair,
    "sofa": sofas.sofa,
    "table": tables.table,
    "coffee_table": tables.coffee_table,
    "desk": tables.desk,
    "dresser": storage.dresser,
    "nightstand": storage.nightstand,
    "cabinet": storage.cabinet,
    "shelves": storage.shelves,
    "fridge": appliances.fridge,
    "tv": appliances.tv,
    "table_lamp": lamps.table_lamp,
    "floor_lamp": lamps.floor_lamp,
    "hanging_lamp": lamps.hanging_lamp,
    "ceiling_lamp": lamps.ceiling_lamp,
    "wall_lamp": lamps.wall_lamp,
    "bathtub": bathroom.bathtub,
    "sink": bathroom.sink,
}


def generate(role: str, rng: Generator, like: str = "") -> tuple[Mesh, float]:
    """A new piece for `role` that stands on the origin and faces +x, and the height in metres at which it hangs.

    Styles whose names match the pattern `like` come first. The height is 0 for all but a basin on a wall.
    """
    parts = GENERATORS[role](rng, like)
    elevation_m = max(min(float(part.bounds_m[0, 2]) for part in parts), 0.0) if role == "sink" else 0.0
    return assembled(parts), elevation_m
