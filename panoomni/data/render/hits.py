"""What rays meet in a scene, by way of any mirrors and glass."""

from dataclasses import dataclass

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene

from panoomni.data.render.mesh import LINEAR, TEXTURE_PX, Array, Mesh, unit
from panoomni.data.render.scene import Scene

_LEVEL_STARTS = np.cumsum([0, *((TEXTURE_PX >> level) ** 2 for level in range(9))]).astype(np.int32)
LIFT_M = 0.004  # a ray starts this far off its surface
_MOST_PASSES = 3  # mirrors and panes that one ray goes by way of


@dataclass
class Surfaces:
    """What N rays show, by way of any mirrors and glass.

    `face` and `range_m` (N,) are of the first thing that a ray meets, and the rest is of the last: the ray itself,
    `points`, `normals` toward the ray, the cosine `facing`, `paint`, `albedo`, and whether it is the `sky`. `passed`
    indexes the K rays that went on. Of the last thing's light, the share `kept` (K,) arrives, with a `veil` (K, 3).
    """

    face: Array
    range_m: Array
    rays: Array
    points: Array
    normals: Array
    facing: Array
    paint: Array
    albedo: Array
    sky: Array
    passed: Array
    kept: Array
    veil: Array


def dot(first: Array, second: Array) -> Array:
    """The dot products (...) of vectors (..., 3)."""
    return np.einsum("...i,...i", first, second)


def embree_scene(corners: Array) -> EmbreeScene:
    """Triangles (F, 3, 3), ready for rays."""
    embree = EmbreeScene()
    TriangleMesh(embree, corners)
    return embree


class Geometry:
    """Every triangle of a scene, with the camera at the origin. Rays meet only the first `solid` items, if given."""

    def __init__(self, scene: Scene, solid: int | None = None) -> None:
        self.mesh = mesh = Mesh.join([item.mesh for item in scene.items])
        self.corners: Array = mesh.corners - scene.camera_m.astype(np.float32)
        self.item = np.repeat(np.arange(len(scene.items)), [len(item.mesh.corners) for item in scene.items])
        self._embree = embree_scene(self.corners[: sum(len(item.mesh.corners) for item in scene.items[:solid])])
        self.colour, self.mean_colour = (
            np.array([getattr(one, name) for one in mesh.materials], np.float32) for name in ("colour", "mean_colour")
        )
        self.gloss, self.glow, self.mirror, self.clear = np.array(
            [(one.gloss, one.glow, one.mirror, one.clear) for one in mesh.materials], np.float32
        ).T.copy()
        # The light that falls on an ordinary surface, and what each material sends back of that.
        self.usual = scene.ambient.mean(0) + (scene.usual_direct() if scene.direct is None else scene.direct)
        self.radiance = self.mean_colour * (self.usual + self.glow[:, None])
        textures = list(dict.fromkeys(one.texture for one in mesh.materials if one.texture))
        # A white texture comes last, for materials with none.
        self._texels = np.concatenate(
            [*(one.levels for one in textures), np.full((_LEVEL_STARTS[-1], 3), 255, np.uint8)]
        )
        slots = [textures.index(one.texture) if one.texture else len(textures) for one in mesh.materials]
        self._first_texel = np.array(slots, np.int32) * _LEVEL_STARTS[-1]
        edges, steps = (values[:, 1] - values[:, 0] for values in (self.corners, mesh.uv))
        self._texels_per_m = TEXTURE_PX * np.sqrt(dot(steps, steps) / (dot(edges, edges) + 1e-12))

    def cast(self, origins: Array, rays: Array) -> dict[str, Array]:
        """Embree's hits for rays (N, 3): `primID` is the triangle or -1, `tfar` its range, and `u`, `v` the place."""
        return self._embree.run(
            np.ascontiguousarray(origins, np.float32), np.ascontiguousarray(rays, np.float32), output=1
        )

    def free_range_m(self, origins: Array, rays: Array, limit_m: Array) -> Array:
        """How far (N,) rays (N, 3) get, up to `limit_m` (N,)."""
        arrays = (np.ascontiguousarray(array, np.float32) for array in (origins, rays))
        return self._embree.run(*arrays, dists=np.array(limit_m, np.float32), query="DISTANCE")

    def first_face(self, origins: Array, rays: Array, limit_m: Array | None = None) -> Array:
        """The triangle (N,) that each ray (N, 3) meets within `limit_m` (N,), or -1."""
        return self._embree.run(*(np.ascontiguousarray(array, np.float32) for array in (origins, rays)), dists=limit_m)

    def albedo(self, face: Array, paint: Array, weights: Array, footprint_m: Array) -> Array:
        """The colour (N, 3) at places `weights` (N, 3) in triangles, blurred over `footprint_m` (N,)."""
        level = np.log2(np.maximum(self._texels_per_m.take(face) * footprint_m, 1)).clip(0, 8).astype(np.int32)
        side = TEXTURE_PX >> level
        u, v = np.einsum("ni,nij->jn", weights, self.mesh.uv.take(face, 0))
        column, row = (np.floor(value * side).astype(np.int32) & (side - 1) for value in (u, -v))
        texels = self._texels.take(self._first_texel.take(paint) + _LEVEL_STARTS.take(level) + row * side + column, 0)
        return LINEAR.take(texels) * self.colour.take(paint, 0)

    def follow(
        self, rays: Array, pixel_rad: float, origins: Array | None = None, gone_m: Array | None = None, passes: int = 0
    ) -> Surfaces:
        """What rays (N, 3) from the camera show, or rays from `origins` (N, 3) that have gone `gone_m` (N,)."""
        hits = self.cast(np.zeros_like(rays) if origins is None else origins, rays)
        sky, face = hits["primID"] < 0, hits["primID"].clip(0)
        range_m, u, v = (np.where(sky, np.float32(0), hits[name]) for name in ("tfar", "u", "v"))
        weights, points, paint = np.stack([1 - u - v, u, v], -1), rays * range_m[:, None], self.mesh.paint.take(face)
        points, whole_m = (points, range_m) if origins is None else (points + origins, range_m + gone_m)
        normals = unit(np.einsum("ni,nij->nj", weights, self.mesh.normals.take(face, 0)))
        facing = dot(normals, rays)
        normals *= np.where(facing > 0, np.float32(-1), np.float32(1))[:, None]
        facing = np.abs(facing)
        albedo = self.albedo(face, paint, weights, whole_m * pixel_rad / np.sqrt(facing + 0.01))

        passed = ((self.mirror + self.clear > 0).take(paint) & ~sky & (passes < _MOST_PASSES)).nonzero()[0]
        kept = (self.mirror + self.clear)[paint[passed]]
        veil = (1 - kept[:, None]) * albedo[passed] * (self.usual + self.glow[paint[passed], None])
        shown = Surfaces(hits["primID"], range_m, rays, points, normals, facing, paint, albedo, sky, passed, kept, veil)
        if len(passed):
            turned = (self.mirror[paint[passed]] > 0).astype(np.float32)[:, None]
            onward = rays[passed] + 2 * turned * facing[passed, None] * normals[passed]
            starts = points[passed] + (2 * turned - 1) * LIFT_M / 4 * normals[passed]
            beyond, shown.rays = self.follow(onward, pixel_rad, starts, whole_m[passed], passes + 1), rays.copy()
            for name in ("rays", "points", "normals", "facing", "paint", "albedo", "sky"):
                getattr(shown, name)[passed] = getattr(beyond, name)
            veil[beyond.passed] += kept[beyond.passed, None] * beyond.veil
            kept[beyond.passed] *= beyond.kept
        return shown
