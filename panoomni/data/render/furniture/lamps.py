"""Lamps for tables, floors, ceilings and walls. About half of them are lit."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from panoomni.data.render.furniture import finishes
from panoomni.data.render.furniture.finishes import pick
from panoomni.data.render.furniture.parts import about, ball, box, disc, pad, posed, smoothed, style
from panoomni.data.render.mesh import Material, Mesh
from panoomni.data.render.solids import lathe, tube

# Radius and height, as shares of the greatest radius and of the whole height.
_SHADES: dict[str, list[tuple[float, float]]] = {
    "drum": [(1, 0), (0.95, 1)],
    "empire": [(1, 0), (0.58, 1)],
    "coolie": [(1, 0), (0.33, 0.85)],
    "bell": [(1, 0), (0.72, 0.3), (0.55, 0.65), (0.48, 1)],
    "dome": [(1, 0), (0.95, 0.3), (0.75, 0.62), (0.42, 0.83), (0.16, 0.88), (0.14, 1), (0, 1)],
    "cone": [(1, 0), (0.22, 0.72), (0.18, 1), (0, 1)],
    "bowl": [(0, 0), (0.45, 0.1), (0.8, 0.42), (1, 1)],
}
_FABRIC = ("drum", "drum", "empire", "empire", "coolie", "bell")


class _Lamp:
    """The materials of one lamp, and its parts so far."""

    def __init__(self, rng: Generator, lit_probability: float = 0.5) -> None:
        self.rng, lit = rng, bool(rng.random() < lit_probability)
        self.fabric, self.glass = finishes.shade(rng, lit), finishes.shade(rng, lit, pale=True)
        self.metal, self.bulb = finishes.metal(rng), Material((0.9, 0.8, 0.62), glow=8.0 * lit)
        self.parts: list[Mesh] = []

    def shade(self, shape: str, radius_m: float, height_m: float, at_m: ArrayLike, lean_rad: float = 0.0) -> None:
        """Add a shade with a bulb in it, with the middle of its bottom `at_m`."""
        material = self.metal if shape in ("dome", "cone") else self.glass if shape == "bowl" else self.fabric
        square = shape in ("drum", "empire") and radius_m > 0.11 and self.rng.random() < 0.12
        skin = lathe(np.multiply(_SHADES[shape], [radius_m, height_m]), material, squareness=float(square))
        skin = replace(skin, uv=skin.corners[..., 1:] / height_m)
        bulb = ball(min(0.04, 0.4 * radius_m), (0, 0, height_m * (0.6 if shape == "bowl" else 0.2)), self.bulb, 6)
        self.parts.append(posed(Mesh.join([skin, bulb]), at_m, lean_rad))

    def rod(self, points_m: ArrayLike, radius_m: float = 0.009) -> None:
        """Add a stem, an arm or a cord."""
        self.parts.append(tube(points_m, radius_m, self.metal))

    def foot(self, radius_m: float, top_m: float) -> None:
        """Add a round base with a stem."""
        profile = [
            (radius_m, 0),
            (radius_m, 0.018),
            (0.02, self.rng.uniform(0.02, 0.05)),
            (0.011, 0.07),
            (0.011, top_m),
        ]
        self.parts.append(lathe(profile, self.metal, sides=12))


def table_lamp(rng: Generator, like: str) -> list[Mesh]:
    """A lamp with a shade on a vase or a stem, a globe, or a jointed desk lamp."""
    name, lamp = style(rng, like, {"vase": 4, "stem": 3, "globe": 0.7, "office desk": 1.8}), _Lamp(rng)
    height_m = rng.uniform(0.34, 0.72)
    radius_m, neck_m = height_m * rng.uniform(0.24, 0.36), height_m * rng.uniform(0.52, 0.64)
    if name == "office desk":
        lamp.foot(0.08, 0.08)
        path = [(0, 0, 0.05), (-0.1, 0, 0.6 * height_m), (0.15, 0, 0.85 * height_m + 0.06)]
        lamp.rod(smoothed([*path[:1], (-0.08, 0, height_m + 0.1), path[2]]) if rng.random() < 0.4 else path)
        lamp.shade(pick(rng, ["dome", "cone"]), 0.08, 0.14, (0.21, 0, 0.85 * height_m - 0.04), 0.55)
        return lamp.parts
    if name == "globe":
        lamp.foot(0.07, 0.4 * height_m)
        return [*lamp.parts, ball(0.11, (0, 0, 0.4 * height_m + 0.06), lamp.glass, 14, rng.uniform(0.7, 1.1))]
    lamp.foot(0.45 * radius_m, neck_m + 0.05)
    if name == "vase":
        radii = radius_m * np.array([0.3, *rng.uniform([0.3, 0.15, 0.15], [0.85, 0.7, 0.5]), 0.08])
        profile = smoothed(np.stack([radii, np.linspace(0.015, 0.92 * neck_m, 5)], -1), times=1)
        lamp.parts.append(lathe(profile, pick(rng, [finishes.plastic, finishes.metal, finishes.board])(rng), sides=12))
    lamp.shade(pick(rng, _FABRIC), radius_m, height_m - neck_m, (0, 0, neck_m))
    return lamp.parts


def floor_lamp(rng: Generator, like: str) -> list[Mesh]:
    """A standard lamp, a tripod, an uplighter, an arc, a reading lamp or a paper column."""
    weights = {"standard": 4, "tripod": 1.5, "uplighter": 1.2, "arc": 0.7, "reading": 1.3, "column": 0.5}
    name, lamp = style(rng, like, weights), _Lamp(rng)
    neck_m, radius_m, rise_m = rng.uniform([1.15, 0.16, 0.22], [1.48, 0.25, 0.32])
    if name == "tripod":
        leg, turns = pick(rng, [lamp.metal, finishes.wood(rng)]), np.arange(3) * 2 * np.pi / 3
        lamp.parts += [
            tube([(0.3 * np.cos(turn), 0.3 * np.sin(turn), 0), (0, 0, neck_m + 0.05)], 0.015, leg) for turn in turns
        ]
    else:
        lamp.foot(rng.uniform(0.12, 0.16), neck_m + 0.05 + 0.25 * (name == "uplighter"))
    if name == "uplighter":
        lamp.shade("bowl", 0.75 * radius_m, 0.1, (0, 0, neck_m + 0.29))
        if rng.random() < 0.5:
            lamp.rod(smoothed([(0, 0, 1), (0.08, 0, 1.4), (0.22, 0, 1.35)]))
            lamp.shade("cone", 0.055, 0.11, (0.26, 0, 1.27), 0.5)
    elif name in ("arc", "reading"):
        reach_m, top_m = (rng.uniform(0.6, 1), neck_m + 0.7) if name == "arc" else (0.28, neck_m + 0.25)
        lamp.rod(smoothed([(0, 0, neck_m), (0.1 * reach_m, 0, top_m), (reach_m, 0, top_m), (reach_m, 0, top_m - 0.22)]))
        lamp.shade(
            pick(rng, ["dome", "cone", "drum"]),
            radius_m * (0.8 if name == "arc" else 0.5),
            0.18,
            (reach_m, 0, top_m - 0.36),
        )
    elif name == "column":
        lamp.parts.append(lathe([(0.1, 0.25), (rng.uniform(0.1, 0.18), 0.8), (0.1, neck_m + 0.1)], lamp.glass))
    else:
        lamp.shade(pick(rng, _FABRIC), radius_m, rise_m, (0, 0, neck_m))
    return lamp.parts


def _chandelier(rng: Generator, lamp: _Lamp) -> None:
    count, reach_m, tip = rng.integers(3, 9), rng.uniform(0.2, 0.38), pick(rng, ["candle", "empire", "bowl", "globe"])
    stem = np.stack([[0, *rng.uniform(0.01, 0.06, 5), 0.008], np.linspace(-0.08, 0.3, 7)], -1)
    lamp.parts.append(lathe(stem, lamp.metal, sides=8))
    reach, z = smoothed([(0, 0.06), (0.35, 0.1), (0.6, -0.08), (1, -0.06), (1, 0.1)], times=1).T
    crystals = tip == "candle" and rng.random() < 0.6
    for turn in np.arange(count) * 2 * np.pi / count:
        x, y = reach_m * np.cos(turn), reach_m * np.sin(turn)
        lamp.rod(np.stack([reach * x, reach * y, z], -1), 0.008)
        if tip == "candle":
            lamp.parts += [
                disc(0.04, (0.08, 0.09), lamp.metal, (x, y), 6),
                disc(0.012, (0.09, 0.18), lamp.glass, (x, y), 4),
            ]
            lamp.parts.append(ball(0.02, (x, y, 0.21), lamp.bulb, 6, 1.8))
        elif tip == "globe":
            lamp.parts.append(ball(0.065, (x, y, 0.14), lamp.glass, 8))
        else:
            lamp.shade(tip, 0.075, 0.11, (x, y, 0.09))
        for share, drop_m in [(1.1, 0.0), (0.8, -0.11), (0.5, -0.13), (0.25, -0.18), (0.4, 0.24)] * crystals:
            lamp.parts.append(ball(0.015, (share * x, share * y, drop_m), lamp.glass, 4, 2))


def hanging_lamp(rng: Generator, like: str) -> list[Mesh]:
    """A pendant, a row of pendants, a long office light or a chandelier. Its top meets the ceiling."""
    weights = {"pendant": 5, "pendant globe": 1.5, "pendant row": 1, "office bar": 0.6, "chandelier": 2.8}
    name, lamp = style(rng, like, weights), _Lamp(rng, 0.6)
    top_m, radius_m, rise_m = rng.uniform([0.42, 0.13, 0.15], [0.85, 0.28, 0.27])
    shape, places_m, start_m = pick(rng, ["dome", "dome", "cone", "drum", "drum", "empire", "bowl"]), [0.0], 0.1
    if name == "chandelier":
        _chandelier(rng, lamp)
        top_m = 0.3 + 0.4 * top_m
    elif name == "pendant globe":
        lamp.parts.append(ball(0.85 * radius_m, (0, 0, 0.15), lamp.glass, 16, rng.uniform(0.7, 1)))
    elif name == "office bar":
        places_m, start_m = [-0.45, 0.45], 0.05
        lamp.parts += [
            box(about(0.1), about(1.2), (0.02, 0.06), lamp.metal),
            box(about(0.08), about(1.16), (0, 0.02), lamp.glass),
        ]
    else:
        if name == "pendant row":
            places_m, radius_m = [-0.3, 0, 0.3], 0.45 * radius_m
            lamp.parts.append(box(about(0.06), about(0.75), (top_m - 0.025, top_m), lamp.metal))
        for y in places_m:
            lamp.shade(shape, radius_m, rise_m * (0.6 if shape == "bowl" else 1), (0, y, 0))
    for y in places_m:
        lamp.rod([(0, y, start_m), (0, y, top_m)], 0.006)
        lamp.parts.append(disc(0.05, (top_m - 0.03, top_m), lamp.metal, (0, y), 10))
    return lamp.parts


def ceiling_lamp(rng: Generator, like: str) -> list[Mesh]:
    """A dome, a drum, a panel, a batten or a bar of spotlights. Its top meets the ceiling."""
    name = style(rng, like, {"dome": 4, "drum": 2, "office panel": 1, "office batten": 0.8, "spots": 1.2})
    lamp, radius_m, drop_m = _Lamp(rng, 0.7), rng.uniform(0.14, 0.27), rng.uniform(0.07, 0.15)
    if name == "dome":
        lamp.shade("bowl", radius_m, drop_m, (0, 0, -drop_m - 0.02))
        lamp.parts.append(disc(radius_m * rng.uniform(0.9, 1.12), (-0.03, 0), lamp.metal, sides=20))
    elif name == "drum":
        lamp.shade("drum", radius_m, drop_m, (0, 0, -drop_m))
        lamp.parts.append(disc(0.93 * radius_m, (-drop_m - 0.015, -drop_m + 0.02), lamp.glass))
    elif name == "spots":
        lamp.parts.append(box(about(0.05), about(0.7), (-0.025, 0), lamp.metal))
        for y in np.linspace(-0.28, 0.28, rng.integers(3, 5)):
            lean_rad = rng.uniform(-0.8, 0.8)
            lamp.rod([(0, y, 0), (0, y, -0.07)])
            lamp.shade("dome", 0.045, 0.1, (0.09 * np.sin(lean_rad), y, -0.06 - 0.09 * np.cos(lean_rad)), lean_rad)
    else:
        depth_m, width_m = (0.13, 1.2) if "batten" in name else (2.2 * radius_m, pick(rng, [2.2 * radius_m, 1.2]))
        lamp.parts.append(box(about(depth_m), about(width_m), (-0.04, 0), pick(rng, [lamp.metal, finishes.CERAMIC])))
        lamp.parts.append(pad(about(depth_m - 0.04), about(width_m - 0.04), (-0.075, -0.02), lamp.glass, 0.8))
    return lamp.parts


def wall_lamp(rng: Generator, like: str) -> list[Mesh]:
    """A sconce with its back at -x: shades or globes on arms, a half bowl, a cylinder or a bar."""
    name, lamp = style(rng, like, {"arm": 5, "bowl": 1.2, "cylinder": 1.2, "bar": 0.7}), _Lamp(rng, 0.65)
    lamp.parts.append(posed(disc(0.055, (-0.02, 0), lamp.metal, sides=10), (0, 0, 0), np.pi / 2))
    if name == "arm":
        shape, radius_m = pick(rng, [*_FABRIC, "bowl", "globe", "dome", "cone"]), rng.uniform(0.065, 0.105)
        reach_m, down = radius_m + rng.uniform(0.04, 0.1), shape in ("dome", "cone")
        for y in pick(rng, [[0.0], [0.0], [-0.13, 0.13]]):
            bend_m = 0.14 if down else -0.07
            lamp.rod(
                smoothed(
                    [
                        (0.01, 0, 0),
                        (reach_m / 2, y / 2, bend_m),
                        (reach_m, y, bend_m),
                        (reach_m, y, 0.02 if down else 0.12),
                    ]
                )
            )
            if shape == "globe":
                lamp.parts.append(ball(radius_m, (reach_m, y, 0.12), lamp.glass))
            else:
                lamp.shade(shape, radius_m, 0.14, (reach_m, y, -0.1 if down else 0.07))
    elif name == "bowl":
        bowl = lathe(np.multiply(_SHADES["bowl"], rng.uniform([0.12, 0.1], [0.18, 0.17])), lamp.glass, (0, 0, -0.04))
        lamp.parts.append(replace(bowl, corners=np.maximum(bowl.corners, np.array([0, -1, -1], np.float32))))
    elif name == "cylinder":
        height_m = rng.uniform(0.16, 0.34)
        lamp.parts.append(disc(0.055, about(height_m), lamp.glass, (0.07, 0), 12))
        lamp.parts += [disc(0.058, about(0.02, z), lamp.metal, (0.07, 0), 12) for z in about(height_m)]
    else:
        lamp.parts.append(pad((0.02, 0.09), about(rng.uniform(0.3, 0.6)), about(0.06), lamp.glass, 1))
    return lamp.parts
