"""From a scene to images, with textures, soft shadows, ambient occlusion, reflections and a camera's flaws.

A scene with a ceiling also gets bounced colour, highlights, smooth edges and bloom.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene
from numpy.random import Generator
from scipy import ndimage

from panoomni.data.render.mesh import LINEAR, TEXTURE_PX, Array, Mesh, unit
from panoomni.data.render.scene import Scene

_LEVEL_STARTS = np.cumsum([0, *((TEXTURE_PX >> level) ** 2 for level in range(9))]).astype(np.int32)
_LIFT_M = 0.004  # a ray starts this far off its surface
_OCCLUSION_REACH_M = 1.0
_PATTERN = 3  # each cell of a 3 x 3 pattern has its own sample, so a 3 x 3 mean removes all noise
_MOST_PASSES = 3  # mirrors and panes that one ray goes by way of


@dataclass(frozen=True)
class Traced:
    """`rgb` (H, W, 3) uint8; `range_m` (H, W) along the ray, 0 for the sky; `item` (H, W), an index or -1."""

    rgb: Array
    range_m: Array
    item: Array


@dataclass
class _Surfaces:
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


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("...i,...i", first, second)


class _Geometry:
    """Every triangle of a scene, with the camera at the origin."""

    def __init__(self, scene: Scene) -> None:
        self.mesh = mesh = Mesh.join([item.mesh for item in scene.items])
        self.corners: Array = mesh.corners - scene.camera_m.astype(np.float32)
        self.item = np.repeat(np.arange(len(scene.items)), [len(item.mesh.corners) for item in scene.items])
        self._embree = EmbreeScene()
        TriangleMesh(self._embree, self.corners)
        self.colour, self.mean_colour = (
            np.array([getattr(one, name) for one in mesh.materials], np.float32) for name in ("colour", "mean_colour")
        )
        self.gloss, self.glow, self.mirror, self.clear = np.array(
            [(one.gloss, one.glow, one.mirror, one.clear) for one in mesh.materials], np.float32
        ).T.copy()
        # The light that falls on an ordinary surface, and what each material sends back of that.
        self.usual = scene.ambient.mean(0) + 0.3 * sum(np.asarray(one.power) for one in scene.lights)
        self.radiance = self.mean_colour * (self.usual + self.glow[:, None])
        textures = list(dict.fromkeys(one.texture for one in mesh.materials if one.texture))
        # A white texture comes last, for materials with none.
        self._texels = np.concatenate(
            [*(one.levels for one in textures), np.full((_LEVEL_STARTS[-1], 3), 255, np.uint8)]
        )
        slots = [textures.index(one.texture) if one.texture else len(textures) for one in mesh.materials]
        self._first_texel = np.array(slots, np.int32) * _LEVEL_STARTS[-1]
        edges, steps = (values[:, 1] - values[:, 0] for values in (self.corners, mesh.uv))
        self._texels_per_m = TEXTURE_PX * np.sqrt(_dot(steps, steps) / (_dot(edges, edges) + 1e-12))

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
    ) -> _Surfaces:
        """What rays (N, 3) from the camera show, or rays from `origins` (N, 3) that have gone `gone_m` (N,)."""
        hits = self.cast(np.zeros_like(rays) if origins is None else origins, rays)
        sky, face = hits["primID"] < 0, hits["primID"].clip(0)
        range_m, u, v = (np.where(sky, np.float32(0), hits[name]) for name in ("tfar", "u", "v"))
        weights, points, paint = np.stack([1 - u - v, u, v], -1), rays * range_m[:, None], self.mesh.paint.take(face)
        points, whole_m = (points, range_m) if origins is None else (points + origins, range_m + gone_m)
        normals = unit(np.einsum("ni,nij->nj", weights, self.mesh.normals.take(face, 0)))
        facing = _dot(normals, rays)
        normals *= np.where(facing > 0, np.float32(-1), np.float32(1))[:, None]
        facing = np.abs(facing)
        albedo = self.albedo(face, paint, weights, whole_m * pixel_rad / np.sqrt(facing + 0.01))

        passed = ((self.mirror + self.clear > 0).take(paint) & ~sky & (passes < _MOST_PASSES)).nonzero()[0]
        kept = (self.mirror + self.clear)[paint[passed]]
        veil = (1 - kept[:, None]) * albedo[passed] * (self.usual + self.glow[paint[passed], None])
        shown = _Surfaces(
            hits["primID"], range_m, rays, points, normals, facing, paint, albedo, sky, passed, kept, veil
        )
        if len(passed):
            turned = (self.mirror[paint[passed]] > 0).astype(np.float32)[:, None]
            onward = rays[passed] + 2 * turned * facing[passed, None] * normals[passed]
            starts = points[passed] + (2 * turned - 1) * _LIFT_M / 4 * normals[passed]
            beyond, shown.rays = self.follow(onward, pixel_rad, starts, whole_m[passed], passes + 1), rays.copy()
            for name in ("rays", "points", "normals", "facing", "paint", "albedo", "sky"):
                getattr(shown, name)[passed] = getattr(beyond, name)
            veil[beyond.passed] += kept[beyond.passed, None] * beyond.veil
            kept[beyond.passed] *= beyond.kept
        return shown


@lru_cache(4)
def _spread(count: int, shape: tuple[int, int]) -> Array:
    """Directions (count, N, 3) for a grid of samples, even over the sphere within each pattern."""
    rows, columns = np.indices(shape) % _PATTERN
    index = np.arange(count * _PATTERN**2)
    z, turn = 1 - (2 * index + 1) / len(index), 2.39996 * index
    sphere = np.stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z], -1)
    return 0.98 * sphere.astype(np.float32).reshape(count, -1, 3).take((rows * _PATTERN + columns).ravel(), 1)


def _halved(values: Array, size_px: tuple[int, int]) -> Array:
    """Every second row and column of an image (N, ...) whose pixels are in a line."""
    return values.reshape(*size_px, *values.shape[1:])[::2, ::2].reshape(-1, *values.shape[1:])


def _doubled(image: Array, size_px: tuple[int, int]) -> Array:
    """An image at half of `size_px`, as (N, ...) at the whole."""
    return image.repeat(2, 1).repeat(2, 0)[: size_px[0], : size_px[1]].reshape(-1, *image.shape[2:])


def _arrive(light: Array, scene: Scene, shown: _Surfaces) -> Array:
    """The light (N, 3) that reaches the camera, from that which leaves the surfaces."""
    light[shown.sky] = scene.sky(shown.rays[shown.sky])
    light[shown.passed] = shown.kept[:, None] * light[shown.passed] + shown.veil
    return light


def _outdoor_light(geometry: _Geometry, scene: Scene, shown: _Surfaces, size_px: tuple[int, int]) -> Array:
    """The linear light (N, 3) of each pixel, with shadows that are sampled at half resolution."""
    shape = ((size_px[0] + 1) // 2, (size_px[1] + 1) // 2)
    points, normals, paint, facing = shown.points, shown.normals, shown.paint, shown.facing
    sampled = _halved(normals, size_px)
    origins = _halved(points, size_px) + _LIFT_M * sampled

    def smoothed(share: Array) -> Array:
        mean = ndimage.uniform_filter(share.reshape(shape).astype(np.float32), _PATTERN, mode=("nearest", "wrap"))
        return _doubled(mean, size_px)

    reach_m = np.full(len(origins), _OCCLUSION_REACH_M)
    free = [geometry.free_range_m(origins, unit(sampled + offsets), reach_m) for offsets in _spread(2, shape)]
    upward, ambient = (1 + normals[:, 2]) / 2, 0.15 + 0.85 * smoothed(np.mean(free, 0) / _OCCLUSION_REACH_M)
    amounts = [ambient * upward, ambient * (1 - upward)]
    for lamp in scene.lights:
        at_m = (lamp.position_m - scene.camera_m).astype(np.float32)
        towards = at_m + lamp.radius_m * _spread(1, shape)[0] - origins
        range_m = np.sqrt(_dot(towards, towards))
        share = smoothed(geometry.free_range_m(origins, towards / range_m[:, None], range_m) > 0.999 * range_m)
        towards = at_m - points
        squared = _dot(towards, towards)
        falloff = 2 / (1 + squared / np.float32(lamp.reach_m**2))
        amounts.append(share * falloff * np.maximum(_dot(towards, normals), 0) / np.sqrt(squared))
    powers = np.vstack([scene.ambient, *(lamp.power for lamp in scene.lights)]).astype(np.float32)
    light = shown.albedo * (np.stack(amounts, -1) @ powers + geometry.glow[paint][:, None])
    if len(shiny := ((geometry.gloss[paint] > 0) & ~shown.sky).nonzero()[0]):
        mirrored = shown.rays[shiny] + 2 * facing[shiny, None] * normals[shiny]
        seen = geometry.first_face(points[shiny] + _LIFT_M * normals[shiny], mirrored)
        reflected = geometry.radiance[geometry.mesh.paint[seen]]
        reflected[seen < 0] = scene.sky(mirrored[seen < 0])
        share = geometry.gloss[paint[shiny]] * (0.06 + 0.7 * (1 - facing[shiny]) ** 5)
        light[shiny] += share[:, None] * (reflected - light[shiny])
    return _arrive(light, scene, shown)


def _pattern_mean(image: Array) -> Array:
    """The mean of each 3 x 3 pixels of a panorama (H, W, C)."""
    padded = np.concatenate([image[:1], image, image[-1:]])
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return (rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1)) * np.float32(1 / 9)


def _room_samples(geometry: _Geometry, scene: Scene, shown: _Surfaces, size_px: tuple[int, int]) -> tuple[Array, Array]:
    """The light (N, 3) that falls on each pixel's surface, and that which it reflects. Found at half resolution."""
    shape = ((size_px[0] + 1) // 2, (size_px[1] + 1) // 2)
    normals, rays, facing, paint = (
        _halved(values, size_px) for values in (shown.normals, shown.rays, shown.facing, shown.paint)
    )
    origins, paints = _halved(shown.points, size_px) + np.float32(_LIFT_M) * normals, geometry.mesh.paint
    # One ray finds both how near the surroundings are and their colour. Ceilings show what windows shine on them.
    bounce = np.minimum(geometry.mean_colour * (1 + geometry.glow[:, None] / 2), 2) + geometry.mirror[:, None] / 2
    around = np.zeros((len(origins), 3), np.float32)
    for offsets in _spread(2, shape):
        hits = geometry.cast(origins, unit(normals + offsets))
        met = paints.take(hits["primID"])
        free = np.maximum(np.minimum(hits["tfar"], _OCCLUSION_REACH_M) / _OCCLUSION_REACH_M, geometry.clear.take(met))
        around += (0.65 + 0.6 * bounce).take(met, 0) * (0.05 + 0.45 * free)[:, None]

    shiny = (geometry.gloss.take(paint) > 0).nonzero()[0]
    gloss = geometry.gloss.take(paint[shiny])
    mirrored = (rays + 2 * facing[:, None] * normals).take(shiny, 0)
    scattered = mirrored + (0.16 * (1.05 - gloss))[:, None] * _spread(1, shape)[0].take(shiny, 0)
    seen = geometry.first_face(origins.take(shiny, 0), scattered)
    sheen = np.minimum(geometry.radiance, 8).astype(np.float32).take(paints.take(seen), 0)

    amounts, upward = [], (1 + normals[:, 2]) / 2
    for lamp in scene.lights:
        towards = (lamp.position_m - scene.camera_m).astype(np.float32) - origins
        squared = _dot(towards, towards) + np.float32(1e-6)
        falloff = 2 / (1 + squared / np.float32(lamp.reach_m**2))
        amount = falloff * np.maximum(_dot(towards, normals), 0) / np.sqrt(squared)
        lit = (amount * np.max(lamp.power) > 0.004).nonzero()[0]
        aims = (towards + np.float32(lamp.radius_m) * _spread(1, shape)[0]).take(lit, 0)
        blocker = geometry.first_face(origins.take(lit, 0), aims, np.full(len(lit), 0.999, np.float32))
        amount[lit] *= np.where(blocker < 0, np.float32(1), geometry.clear.take(paints.take(blocker)))
        amounts.append(amount)
        aligned = _dot(towards.take(shiny, 0), mirrored) / np.sqrt(squared[shiny])
        highlight = amount[shiny] * 14 * np.exp(np.maximum((12 + 50 * gloss) * (aligned - 1), -20))
        sheen += highlight[:, None] * np.asarray(lamp.power, np.float32)
    powers = np.reshape([lamp.power for lamp in scene.lights], (-1, 3)).astype(np.float32)
    direct = np.reshape(amounts, (-1, len(origins))).astype(np.float32).T @ powers
    # Lamps light a room by its walls as well, so that no shadow is black.
    ambient = np.stack([upward, 1 - upward], -1) @ (scene.ambient + 0.2 * direct.mean(0)).astype(np.float32)
    falling = _pattern_mean((around * ambient + direct).reshape(*shape, 3))
    reflected = falling.reshape(-1, 3) / 2
    reflected[shiny] = sheen
    return _doubled(falling, size_px), _doubled(_pattern_mean(reflected.reshape(*shape, 3)), size_px)


def _room_light(geometry: _Geometry, scene: Scene, shown: _Surfaces, rays: Array) -> Array:
    """The linear light (N, 3) of each pixel of rays (H, W, 3)."""
    size_px = rays.shape[0], rays.shape[1]
    falling, reflected = _room_samples(geometry, scene, shown, size_px)

    def shade(surfaces: _Surfaces, falling: Array, reflected: Array) -> Array:
        light = surfaces.albedo * (falling + geometry.glow.take(surfaces.paint)[:, None])
        grazing = np.square(1 - surfaces.facing)
        share = geometry.gloss.take(surfaces.paint) * (0.08 + 0.6 * grazing * grazing)
        light += share[:, None] * (reflected - light)
        return _arrive(light, scene, surfaces)

    light = shade(shown, falling, reflected)
    # Two more rays through each pixel where materials meet keep gaps, bars and handles from breaking into dashes.
    paint = shown.paint.reshape(size_px)
    across, down = paint != np.roll(paint, 1, 1), paint[1:] != paint[:-1]
    edges = ((across | np.roll(across, -1, 1))[1:-1] | down[1:] | down[:-1]).ravel().nonzero()[0] + size_px[1]
    if len(edges):
        flat, sums = rays.reshape(-1, 3), light.take(edges, 0)
        column, centre = edges % size_px[1], flat.take(edges, 0)
        for step in (1, -1):
            beside = flat.take(edges - column + (column + step) % size_px[1], 0)
            aside = unit(centre + beside + flat.take(edges + step * size_px[1], 0))
            extra = geometry.follow(aside, math.tau / size_px[1])
            sums += np.minimum(shade(extra, falling.take(edges, 0), reflected.take(edges, 0)), 3)
        light[edges] = sums / 3
    return light


def _bloom(light: Array, rng: Generator) -> Array:
    """Linear light (H, W, 3) with the glare that a lens spreads round windows and lamps."""
    size_px = light.shape[0], light.shape[1]
    small = light[::2, ::2]
    excess, sigma = (small - 3 * np.median(small[::4, ::4])).clip(0, 6), size_px[1] / 250
    for _ in range(2):
        excess = ndimage.uniform_filter(excess, (1 + 2 * int(sigma),) * 2 + (1,), mode=("nearest", "wrap", "wrap"))
    return light + _doubled(np.float32(rng.uniform(0, 0.12)) * excess, size_px).reshape(light.shape)


def _develop(light: Array, rng: Generator, exposures: tuple[float, float]) -> Array:
    """What a camera makes of linear light (H, W, 3): exposure, white balance, a tone curve, blur and noise."""
    gain = rng.uniform(*exposures) / np.exp(np.log(light[::8, ::8].mean(-1) + 1e-3).mean())
    exposed = light * (gain * np.exp(0.04 * rng.standard_normal(3))).astype(np.float32)
    shown = np.sqrt(exposed / (exposed + np.float32(0.45)))
    shown += np.float32(rng.uniform(0.2, 0.7)) * shown * (1 - shown) * (2 * shown - 1)
    padded = np.pad(np.pad(shown, ((1, 1), (0, 0), (0, 0)), "edge"), ((0, 0), (1, 1), (0, 0)), "wrap")
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    blur = np.float32(rng.uniform(0.07, 0.13))
    grain = np.float32(rng.uniform(0.5, 3)) * rng.standard_normal((*shown.shape[:2], 1), np.float32)
    return (265 * ((1 - 4 * blur) * shown + blur * around) + grain).clip(2, 255).astype(np.uint8)


def _stitch(light: Array, lenses: int, rng: Generator) -> Array:
    """Linear light (H, W, 3) as several cameras see it, each with its own exposure, focus and slight misalignment."""
    width, sectors = light.shape[1], []
    start = int(rng.integers(width))
    for sector in np.array_split(np.roll(light, -start, 1), lenses, 1):
        rows = (np.arange(len(light)) + round(rng.normal(0, len(light) / 1000))).clip(0, len(light) - 1)
        shading = 1 - rng.uniform(0, 0.35) * np.linspace(-1, 1, sector.shape[1])[:, None] ** 2
        sector = sector[rows] * (shading * np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.03, 3))).astype(np.float32)
        sectors.append(ndimage.gaussian_filter(sector, (0.8, 0.8, 0), truncate=2) if rng.random() < 0.15 else sector)
    return np.roll(np.concatenate(sectors, 1), start, 1)


def trace(scene: Scene, rays: Array) -> Traced:
    """Render `scene` along unit rays (H, W, 3) from its camera, given in the scene's frame.

    A pixel of a mirror or of glass shows what is seen in it, and has the range and the item of the pane itself.
    """
    size_px, geometry = (rays.shape[0], rays.shape[1]), _Geometry(scene)
    rays = np.ascontiguousarray(rays, np.float32)
    shown = geometry.follow(rays.reshape(-1, 3), math.tau / size_px[1])
    if indoors := any(item.kind == "ceiling" for item in scene.items):
        light = _bloom(_room_light(geometry, scene, shown, rays).reshape(*size_px, 3).clip(0), scene.rng)
    else:
        light = _outdoor_light(geometry, scene, shown, size_px).reshape(*size_px, 3).clip(0)
    light = _stitch(light, scene.lenses, scene.rng) if scene.lenses > 1 else light
    item = np.where(shown.face < 0, -1, geometry.item.take(shown.face))
    rgb = _develop(light, scene.rng, (0.11, 0.36) if indoors else (0.1, 0.3))
    return Traced(rgb, shown.range_m.reshape(size_px), item.reshape(size_px))
