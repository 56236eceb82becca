"""A few plain shapes on an open floor, for the quick configs and the tests. Their fronts are yellow."""

import math

import numpy as np

from panoomni.data.render import textures
from panoomni.data.render.mesh import panel
from panoomni.data.render.roles import SHAPE_CLASSES
from panoomni.data.render.scene import Scene, heading
from panoomni.data.render.streets import light_outdoors

_SECTORS = 8


def scatter_shapes(
    scene: Scene, camera_height_m: float, count: int = 7, ranges_m: tuple[float, float] = (3.5, 9.0)
) -> None:
    """Fill an empty `scene` with up to eight shapes. Each has a sector of the circle, so that none hides another."""
    rng = scene.rng
    scene.camera_m = np.array([0, 0, camera_height_m], float)
    floor = textures.plaster(rng, textures.colour(rng, (0, 0.1), (0.5, 0.65)), 0.08)
    scene.add_surface(panel((-40, -40, 0), (80, 0, 0), (0, 80, 0), floor, (5, 5)), "ground")
    for sector in rng.permutation(_SECTORS)[:count]:
        at_m = heading((sector + 0.1 * rng.random()) * math.tau / _SECTORS)[0] * rng.uniform(*ranges_m)
        scene.place(scene.draw(str(rng.choice(SHAPE_CLASSES))), at_m, rng.uniform(-math.pi, math.pi), footprint=0)
    light_outdoors(scene, sunny=False)
