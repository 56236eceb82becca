"""The light on what a camera sees: soft shadows, ambient occlusion and reflections, and in rooms bounced colour."""

import math
from functools import lru_cache

import numpy as np
from scipy import ndimage

from panoomni.data.render.hits import LIFT_M, Geometry, Surfaces, dot
from panoomni.data.render.mesh import Array, unit
from panoomni.data.render.scene import Scene

_OCCLUSION_REACH_M = 1.0
_PATTERN = 3  # each cell of a 3 x 3 pattern has its own sample, so a 3 x 3 mean removes all noise
_ROOM_STEP = 3  # pixels between the samples of a room's light


@lru_cache(4)
def _spread(count: int, shape: tuple[int, int]) -> Array:
    """Directions (count, N, 3) for a grid of samples, even over the sphere within each pattern."""
    rows, columns = np.indices(shape) % _PATTERN
    index = np.arange(count * _PATTERN**2)
    z, turn = 1 - (2 * index + 1) / len(index), 2.39996 * index
    sphere = np.stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z], -1)
    return 0.98 * sphere.astype(np.float32).reshape(count, -1, 3).take((rows * _PATTERN + columns).ravel(), 1)


def _sampled(values: Array, size_px: tuple[int, int], step: int) -> Array:
    """One pixel near the middle of each `step` by `step` of an image (N, ...) whose pixels are in a line."""
    rows, columns = (np.minimum(np.arange(0, side, step) + (step - 1) // 2, side - 1) for side in size_px)
    return values.take((rows[:, None] * size_px[1] + columns).ravel(), 0)


def enlarged(image: Array, size_px: tuple[int, int], step: int) -> Array:
    """An image (H / step, W / step, ...) as (N, ...) at the whole `size_px`."""
    wide = np.ascontiguousarray(image.repeat(step, 1)[:, : size_px[1]])
    return wide.repeat(step, 0)[: size_px[0]].reshape(-1, *image.shape[2:])


def _arrive(light: Array, scene: Scene, shown: Surfaces) -> Array:
    """The light (N, 3) that reaches the camera, from that which leaves the surfaces."""
    light[shown.sky] = scene.sky(shown.rays[shown.sky])
    light[shown.passed] = shown.kept[:, None] * light[shown.passed] + shown.veil
    return light


def outdoor_light(geometry: Geometry, scene: Scene, shown: Surfaces, size_px: tuple[int, int]) -> Array:
    """The linear light (N, 3) of each pixel, with shadows that are sampled at half resolution."""
    shape = ((size_px[0] + 1) // 2, (size_px[1] + 1) // 2)
    points, normals, paint, facing = shown.points, shown.normals, shown.paint, shown.facing
    sampled = _sampled(normals, size_px, 2)
    origins = _sampled(points, size_px, 2) + LIFT_M * sampled

    def smoothed(share: Array) -> Array:
        mean = ndimage.uniform_filter(share.reshape(shape).astype(np.float32), _PATTERN, mode=("nearest", "wrap"))
        return enlarged(mean, size_px, 2)

    reach_m = np.full(len(origins), _OCCLUSION_REACH_M)
    free = [geometry.free_range_m(origins, unit(sampled + offsets), reach_m) for offsets in _spread(2, shape)]
    upward, ambient = (1 + normals[:, 2]) / 2, 0.15 + 0.85 * smoothed(np.mean(free, 0) / _OCCLUSION_REACH_M)
    amounts = [ambient * upward, ambient * (1 - upward)]
    for lamp in scene.lights:
        at_m = (lamp.position_m - scene.camera_m).astype(np.float32)
        towards = at_m + lamp.radius_m * _spread(1, shape)[0] - origins
        range_m = np.sqrt(dot(towards, towards))
        share = smoothed(geometry.free_range_m(origins, towards / range_m[:, None], range_m) > 0.999 * range_m)
        towards = at_m - points
        squared = dot(towards, towards)
        falloff = 2 / (1 + squared / np.float32(lamp.reach_m**2))
        amounts.append(share * falloff * np.maximum(dot(towards, normals), 0) / np.sqrt(squared))
    powers = np.vstack([scene.ambient, *(lamp.power for lamp in scene.lights)]).astype(np.float32)
    light = shown.albedo * (np.stack(amounts, -1) @ powers + geometry.glow[paint][:, None])
    if len(shiny := ((geometry.gloss[paint] > 0) & ~shown.sky).nonzero()[0]):
        mirrored = shown.rays[shiny] + 2 * facing[shiny, None] * normals[shiny]
        seen = geometry.first_face(points[shiny] + LIFT_M * normals[shiny], mirrored)
        reflected = geometry.radiance[geometry.mesh.paint[seen]]
        reflected[seen < 0] = scene.sky(mirrored[seen < 0])
        share = geometry.gloss[paint[shiny]] * (0.06 + 0.7 * (1 - facing[shiny]) ** 5)
        light[shiny] += share[:, None] * (reflected - light[shiny])
    return _arrive(light, scene, shown)


def pattern_mean(image: Array) -> Array:
    """The mean of each 3 x 3 pixels of a panorama (H, W, C)."""
    padded = np.concatenate([image[:1], image, image[-1:]])
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return (rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1)) * np.float32(1 / 9)


def _room_samples(geometry: Geometry, scene: Scene, shown: Surfaces, size_px: tuple[int, int]) -> list[Array]:
    """Four maps (N, 3), found at a coarse step: ambient light, lamplight's vector and its colour, and reflections.

    The vector points at the lamps that reach a pixel. With each pixel's own normal, it shows fine relief.
    """
    shape = math.ceil(size_px[0] / _ROOM_STEP), math.ceil(size_px[1] / _ROOM_STEP)
    normals, rays, facing, paint = (
        _sampled(values, size_px, _ROOM_STEP) for values in (shown.normals, shown.rays, shown.facing, shown.paint)
    )
    origins, paints = _sampled(shown.points, size_px, _ROOM_STEP) + np.float32(LIFT_M) * normals, geometry.mesh.paint
    # One ray finds both how near the surroundings are and the colour that they bounce.
    bounce = np.minimum(geometry.mean_colour * (1 + geometry.glow[:, None] / 2), 2) + geometry.mirror[:, None] / 2
    no_shade = np.maximum(geometry.clear, np.minimum(geometry.glow, 1))
    around = np.zeros((len(origins), 3), np.float32)
    for offsets in _spread(2, shape):
        hits = geometry.cast(origins, unit(normals + offsets))
        met = paints.take(hits["primID"])
        free = np.maximum(np.minimum(hits["tfar"], _OCCLUSION_REACH_M) / _OCCLUSION_REACH_M, no_shade.take(met))
        around += (0.65 + 0.6 * bounce).take(met, 0) * (0.05 + 0.45 * free)[:, None]

    shiny = (geometry.gloss.take(paint) > 0).nonzero()[0]
    gloss = geometry.gloss.take(paint[shiny])
    mirrored = (rays + 2 * facing[:, None] * normals).take(shiny, 0)
    scattered = mirrored + (0.16 * (1.05 - gloss))[:, None] * _spread(1, shape)[0].take(shiny, 0)
    seen = geometry.first_face(origins.take(shiny, 0), scattered)
    sheen = np.minimum(geometry.radiance, 8).astype(np.float32).take(paints.take(seen), 0)

    upward, (vector, direct) = (1 + normals[:, 2]) / 2, np.zeros((2, len(origins), 3), np.float32)
    for lamp in scene.lights:
        towards = (lamp.position_m - scene.camera_m).astype(np.float32) - origins
        squared = dot(towards, towards) + np.float32(1e-6)
        falloff, power = 2 / (1 + squared / np.float32(lamp.reach_m**2)), np.asarray(lamp.power, np.float32)
        range_m, height_m = np.sqrt(squared), dot(towards, normals)
        lit, amount = ((height_m > 0) & (falloff * power.max() > 0.005)).nonzero()[0], np.zeros_like(falloff)
        aims = (towards + np.float32(lamp.radius_m) * _spread(1, shape)[0]).take(lit, 0)
        blocker = geometry.first_face(origins.take(lit, 0), aims, np.full(len(lit), 0.999, np.float32))
        amount[lit] = np.where(blocker < 0, np.float32(1), geometry.clear.take(paints.take(blocker)))
        amount *= falloff / range_m
        vector += (power.sum() * amount)[:, None] * towards
        amount *= height_m
        direct += amount[:, None] * power
        aligned = dot(towards.take(shiny, 0), mirrored) / range_m[shiny]
        sheen += (amount[shiny] * 14 * np.exp(np.maximum((12 + 50 * gloss) * (aligned - 1), -20)))[:, None] * power
    # Lamps light a room by its walls as well, so that no shadow is black.
    filled = scene.ambient + 0.2 * (direct.mean(0) if scene.direct is None else scene.direct)
    ambient = around * (np.stack([upward, 1 - upward], -1) @ filled.astype(np.float32))
    reflected = (ambient + direct) / 2
    reflected[shiny] = sheen
    ambient, vector, direct, reflected = (
        pattern_mean(values.reshape(*shape, 3)) for values in (ambient, vector, direct + np.float32(1e-6), reflected)
    )
    tint = direct / (direct @ np.ones(3, np.float32))[..., None]
    return [enlarged(values, size_px, _ROOM_STEP) for values in (ambient, vector, tint, reflected)]


def room_light(geometry: Geometry, scene: Scene, shown: Surfaces, rays: Array) -> Array:
    """The linear light (N, 3) of each pixel of rays (H, W, 3)."""
    size_px = rays.shape[0], rays.shape[1]
    maps = _room_samples(geometry, scene, shown, size_px)

    def shade(surfaces: Surfaces, ambient: Array, vector: Array, tint: Array, reflected: Array) -> Array:
        falling = ambient + np.maximum(dot(vector, surfaces.normals), 0)[:, None] * tint
        light = surfaces.albedo * (falling + geometry.glow.take(surfaces.paint)[:, None])
        grazing = np.square(1 - surfaces.facing)
        share = geometry.gloss.take(surfaces.paint) * (0.08 + 0.6 * grazing * grazing)
        light += share[:, None] * (reflected - light)
        return _arrive(light, scene, surfaces)

    light = shade(shown, *maps)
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
            sums += np.minimum(shade(extra, *(values.take(edges, 0) for values in maps)), 3)
        light[edges] = sums / 3
    return light
