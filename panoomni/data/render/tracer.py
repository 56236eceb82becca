"""From a scene to images, with textures, soft shadows, ambient occlusion, reflections and a camera's flaws.

A scene with a ceiling also gets bounced colour, highlights, smooth edges and bloom.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from panoomni.data.render.hits import Geometry, Surfaces
from panoomni.data.render.mesh import Array
from panoomni.data.render.photo import bloom, develop, stitch
from panoomni.data.render.scene import Scene
from panoomni.data.render.shading import outdoor_light, room_light


@dataclass(frozen=True)
class Traced:
    """`rgb` (H, W, 3) uint8; `range_m` (H, W) along the ray, 0 for the sky; `item` (H, W), an index or -1."""

    rgb: Array
    range_m: Array
    item: Array


def gather_light(scene: Scene, geometry: Geometry, rays: Array) -> tuple[Array, Surfaces]:
    """The linear light (H, W, 3) along unit rays (H, W, 3) in the scene's frame, and the surfaces that they meet."""
    size_px, rays = (rays.shape[0], rays.shape[1]), np.ascontiguousarray(rays, np.float32)
    shown = geometry.follow(rays.reshape(-1, 3), math.tau / size_px[1])
    light = (
        room_light(geometry, scene, shown, rays) if scene.indoors else outdoor_light(geometry, scene, shown, size_px)
    )
    return light.reshape(*size_px, 3).clip(0), shown


def trace(
    scene: Scene,
    rays: Array,
    geometry: Geometry | None = None,
    metered: Array | None = None,
    noise: Generator | None = None,
) -> Traced:
    """Render `scene` along unit rays (H, W, 3) from its camera, given in the scene's frame.

    A pixel of a mirror or of glass shows what is seen in it, and has the range and the item of the pane itself. A video
    gives the `geometry` that it keeps between frames, and `metered` and `noise` as `develop` takes them.
    """
    size_px, geometry = (rays.shape[0], rays.shape[1]), geometry or Geometry(scene)
    light, shown = gather_light(scene, geometry, rays)
    light = bloom(light, scene.rng) if scene.indoors else light
    light = stitch(light, scene.lenses, scene.rng) if scene.lenses > 1 else light
    item = np.where(shown.face < 0, -1, geometry.item.take(shown.face))
    rgb = develop(light, scene.rng, scene.indoors, metered, noise)
    return Traced(rgb, shown.range_m.reshape(size_px), item.reshape(size_px))
