"""Chairs for the dining table, the office and the living room."""

import numpy as np
from numpy.random import Generator

from panoomni.data.render.furniture import finishes
from panoomni.data.render.furniture.finishes import CHROME, DARK, pick
from panoomni.data.render.furniture.parts import (
    SIDES,
    about,
    ball,
    box,
    cupped,
    disc,
    legs,
    pad,
    posed,
    smoothed,
    style,
)
from panoomni.data.render.furniture.sofas import upholstered
from panoomni.data.render.mesh import Material, Mesh
from panoomni.data.render.solids import lathe, sheet, tube


def _wooden_back(rng: Generator, width_m: float, height_m: float, frame: Material, cover: Material) -> list[Mesh]:
    """An upright back that starts at the origin."""
    shape, half_m = (
        pick(rng, ["ladder", "ladder", "slats", "slats", "spindles", "cross", "band", "padded", "hoop"]),
        width_m / 2 - 0.02,
    )
    if shape == "hoop":
        hoop = smoothed([(0, -half_m, 0), (0, -1.2 * half_m, height_m), (0, 1.2 * half_m, height_m), (0, half_m, 0)])
        rods = [
            tube([(0, 0.7 * y, 0), (0, y, height_m - 2 * y**2)], 0.008, frame, 4) for y in np.linspace(-0.13, 0.13, 5)
        ]
        return [tube(hoop, 0.015, frame), *rods]
    parts = [box(about(0.03), about(0.036, side * half_m), (-0.02, height_m), frame) for side in SIDES]
    rail_m = rng.uniform(0.11, 0.2) if shape == "band" else rng.uniform(0.05, 0.09)
    parts.append(
        posed(
            cupped(pad(about(0.022), about(width_m), (height_m - rail_m, height_m + 0.01), frame), 0.7), (-0.02, 0, 0)
        )
    )
    if shape == "ladder":
        heights_m = np.linspace(0, height_m - 0.03, rng.integers(3, 6))[1:-1]
        parts += [box(about(0.016), about(2 * half_m), about(0.7 * rail_m, z), frame) for z in heights_m]
    elif shape == "padded":
        parts.append(pad(about(0.05), about(2 * half_m), (0.1, height_m - 0.03), cover))
    elif shape == "cross":
        parts += [
            tube([(0, -side * half_m, 0.03), (0, side * half_m, height_m - 0.05)], 0.017, frame, 4) for side in SIDES
        ]
    elif shape != "band":
        count = rng.integers(1, 5) if shape == "slats" else 6
        slat_m = 0.14 / count if shape == "slats" else 0.014
        parts.append(box(about(0.02), about(2 * half_m), about(0.035, 0.07), frame))
        places_m = np.linspace(-half_m, half_m, count + 2)[1:-1]
        parts += [box(about(0.014, -0.01), about(slat_m, y), (0.07, height_m - 0.02), frame) for y in places_m]
    return parts


def _wooden(rng: Generator, padded: bool) -> list[Mesh]:
    frame, cover = finishes.board(rng), finishes.upholstery(rng)
    depth_m, width_m, seat_m = rng.uniform([0.4, 0.4, 0.43], [0.46, 0.48, 0.47])
    height_m, lean_rad, x_m, y_m = rng.uniform(0.35, 0.56), rng.uniform(0.08, 0.2), (0, depth_m), about(width_m)
    parts = legs(rng, x_m, y_m, seat_m - 0.02, rng.uniform(0.032, 0.042), frame)
    if padded:
        facing = finishes.tufted(rng, cover) if rng.random() < 0.25 else cover
        back = cupped(pad(about(0.07), y_m, (-0.06, height_m), facing, 0.9), rng.uniform(0, 1.2))
        seat = pad((0, depth_m + 0.02), about(width_m + 0.02), (seat_m - 0.08, seat_m + 0.03), cover, 0.6)
        return [*parts, seat, posed(back, (0.01, 0, seat_m), lean_rad)]
    parts.append(box((0.015, depth_m - 0.015), about(width_m - 0.03), (seat_m - 0.07, seat_m - 0.02), frame))
    parts.append(pad((0, depth_m + 0.015), about(width_m + 0.01), (seat_m - 0.025, seat_m), frame))
    if rng.random() < 0.45:
        parts.append(pad((0.03, depth_m), about(width_m - 0.02), (seat_m - 0.01, seat_m + 0.04), cover, 1, 0.3))
    braced, armed = rng.random(2) < [0.5, 0.13]
    for y in about(width_m - 0.05):
        if braced:
            parts.append(box((0.02, depth_m - 0.02), about(0.018, y), about(0.025, 0.19), frame))
        if armed:
            parts.append(box((-0.02, depth_m), about(0.045, 1.1 * y), about(0.025, seat_m + 0.22), frame))
            parts.append(box(about(0.03, depth_m - 0.04), about(0.03, 1.1 * y), (seat_m, seat_m + 0.22), frame))
    return [*parts, posed(Mesh.join(_wooden_back(rng, width_m, height_m, frame, cover)), (0.018, 0, seat_m), lean_rad)]


def _star(rng: Generator, height_m: float) -> list[Mesh]:
    """A swivel column on five castors."""
    frame, start = pick(rng, [DARK, DARK, CHROME]), rng.uniform(0, 2)
    parts = [tube([(0, 0, 0.08), (0, 0, 0.28), (0, 0, height_m)], [0.033, 0.028, 0.018], frame)]
    for turn in start + np.arange(5) * 2 * np.pi / 5:
        x, y = 0.31 * np.cos(turn), 0.31 * np.sin(turn)
        parts += [tube([(0, 0, 0.13), (x, y, 0.075)], [0.03, 0.018], frame), ball(0.03, (x, y, 0.03), DARK, 6)]
    return parts


def _shell(rng: Generator) -> list[Mesh]:
    skin, frame = (
        pick(rng, [finishes.plastic, finishes.plastic, finishes.upholstery, finishes.wood])(rng),
        finishes.metal(rng),
    )
    top_m, half_m, curl_m = rng.uniform([0.78, 0.21, 0.02], [0.88, 0.26, 0.11])
    x, z = smoothed(
        [(0.23, 0.43), (0.19, 0.47), (-0.2, 0.41), (-0.22, 0.62), (-0.28, top_m - 0.04), (-0.285, top_m)]
    ).T[..., None]
    along, across = np.linspace(0, 1, len(x))[:, None], np.linspace(-1, 1, 9)
    curl = curl_m * across**2 * np.sin(np.pi * (0.05 + 0.8 * along))
    y = half_m * across * (1 - 0.25 * np.abs(2 * along - 1) ** 6 - rng.uniform(0, 0.2) * along)
    parts = [sheet(np.stack([x + curl * along, y, z + curl * (1 - along) - 0.04 * across**4 * along**4], -1), skin)]
    base = pick(rng, ["dowels", "dowels", "tubes", "tubes", "sled", "tulip"])
    if base == "tulip":
        return [*parts, lathe(smoothed([(0.24, 0), (0.02, 0.03), (0.02, 0.36), (0.12, 0.43)]), skin)]
    leg = finishes.wood(rng) if base == "dowels" else frame
    for side in SIDES:
        if base == "sled":
            path = [(0.14, 0.15, 0.44), (0.22, 0.22, 0.01), (-0.24, 0.22, 0.01), (-0.12, 0.15, 0.42)]
            parts.append(tube(smoothed(path, 0.08, 1) * [1, side, 1], 0.01, frame))
            continue
        for end in SIDES:
            radii = [0.011, 0.018] if base == "dowels" else [0.011, 0.011]
            parts.append(tube([(0.22 * end, 0.21 * side, 0), (0.11 * end, 0.12 * side, 0.43)], radii, leg))
            if base == "dowels":
                parts.append(tube([(0.17 * end, 0.17 * side, 0.2), (-0.11 * end, 0.12 * side, 0.4)], 0.005, DARK, 4))
    return parts


def _tubular(rng: Generator, name: str) -> list[Mesh]:
    """A cantilever, folding or stacking chair."""
    frame, top_m, half_m = finishes.metal(rng), rng.uniform(0.78, 0.92), rng.uniform(0.2, 0.24)
    cover = pick(rng, [finishes.upholstery, finishes.upholstery, finishes.plastic, finishes.wood])(rng)
    thick_m, rise_m = rng.uniform(0.025, 0.06), rng.uniform(0.16, 0.36)
    paths = [[(0.24, 0), (0.19, 0.43), (-0.2, 0.43), (-0.27, top_m - 0.03)], [(-0.27, 0), (-0.17, 0.43)]]
    if "cantilever" in name:
        paths = [[(-0.25, 0.012), (0.22, 0.012), (0.21, 0.43), (-0.2, 0.43), (-0.27, top_m - 0.03)]]
    elif "folding" in name:
        paths = [[(0.24, 0), (-0.27, top_m - 0.03)], [(-0.26, 0), (0.12, 0.44)]]
    if "folding" not in name and rng.random() < 0.3:
        paths.append([(0.18, 0.43), (0.18, 0.66), (-0.24, 0.66)])
    parts = [
        tube(np.insert(smoothed(path, 0.12), 1, side * half_m, 1), 0.012, frame) for path in paths for side in SIDES
    ]
    x, z = paths[0][0] if "cantilever" in name else (-0.2, 0.1 if "folding" in name else 0.42)
    parts.append(tube([(x, -half_m, z), (x, half_m, z)], 0.012, frame))
    parts.append(pad((-0.19, 0.23), about(2 * half_m + 0.01), (0.435, 0.435 + thick_m), cover, 1))
    back = cupped(pad(about(thick_m), about(2 * half_m + 0.03), (-rise_m, 0), cover, 1), 0.7)
    return [*parts, posed(back, (-0.275, 0, top_m), 0.45 if "folding" in name else 0.17)]


def _office(rng: Generator) -> list[Mesh]:
    cover = finishes.textured(rng, "weave", np.full(3, rng.uniform(0.012, 0.05)), pick(rng, [0, 0.4]))
    cover, seat_m = cover if rng.random() < 0.6 else finishes.upholstery(rng), rng.uniform(0.45, 0.53)
    width_m, gap_m, rise_m = rng.uniform([0.44, 0, 0.36], [0.52, 0.12, 0.64])
    parts = [
        *_star(rng, seat_m - 0.05),
        pad((-0.22, 0.26), about(width_m), (seat_m - 0.08, seat_m + 0.01), cover, 1, 0.2),
    ]
    parts.append(
        tube(smoothed([(0, 0, seat_m - 0.09), (-0.28, 0, seat_m - 0.09), (-0.32, 0, seat_m + 0.3)]), 0.025, DARK)
    )
    facing = finishes.textured(rng, "quilt", cover.mean_colour, cover.gloss) if rng.random() < 0.25 else cover
    back = pad(about(0.14), about(width_m - 0.03), (gap_m, gap_m + rise_m), facing, 1, 0.1).moved(
        np.diag([rng.uniform(0.3, 0.7), 1, 1])
    )
    parts.append(posed(cupped(back, 0.9), (-0.24, 0, seat_m), 0.14))
    if rise_m > 0.52 and rng.random() < 0.4:
        rest = pad(about(0.06), about(0.27), (gap_m + rise_m, gap_m + rise_m + 0.15), cover, 1)
        parts.append(posed(rest, (-0.22, 0, seat_m), 0.14))
    loop = rng.random() < 0.4
    for y in about(width_m + 0.08) if rng.random() < 0.8 else ():
        path = [(0, 0.6 * y, -0.08), (0.16 * loop, y, -0.06), (0.18 * loop, y, 0.2), *[(-0.26, 0.9 * y, 0.2)] * loop]
        parts.append(tube(smoothed(path, 0.2, 1) + np.array([0, 0, seat_m]), 0.016, DARK))
        parts.append(pad((-0.12, 0.14), about(0.065, y), about(0.03, seat_m + 0.21), DARK, 1))
    return parts


def _tub(rng: Generator) -> list[Mesh]:
    cover, (radius_m, top_m, dip_m, thick_m) = (
        finishes.upholstery(rng),
        rng.uniform([0.27, 0.7, 0.02, 0.03], [0.36, 0.86, 0.2, 0.06]),
    )
    clear_m, turn = pick(rng, [0.04, 0.15, 0.28, 0.32]), np.linspace(-2.25, 2.25, 19)[:, None]
    out, up = np.array([(-1, 0), (-1, 0.9), (-0.6, 0.98), (0, 1), (0.6, 0.98), (1, 0.9), (1, 0)]).T
    reach_m = (radius_m + 0.04 * up + thick_m * out * (np.abs(turn) < 2.2)) / (
        np.cos(turn) ** 4 + np.sin(turn) ** 4
    ) ** 0.15
    z = clear_m + up * (top_m - clear_m - dip_m * (turn / 2.25) ** 2)
    parts = [sheet(np.stack([-reach_m * np.cos(turn), reach_m * np.sin(turn), z], -1), cover)]
    seat = (-0.85 * radius_m, radius_m), about(1.75 * radius_m)
    parts += [pad(*seat, (clear_m, 0.38), cover, 0.5), pad(*seat, (0.35, 0.48), cover, 0.9, 0.25)]
    if clear_m > 0.2 and rng.random() < 0.2:
        return [*parts, disc(0.25, (0, 0.02), CHROME), disc(0.03, (0, clear_m), CHROME)]
    return parts + legs(rng, about(1.6 * radius_m), about(1.6 * radius_m), clear_m + 0.03, 0.04, finishes.wood(rng))


def chair(rng: Generator, like: str) -> list[Mesh]:
    """A chair of any style."""
    weights = {
        "dining wooden": 5, "dining padded": 2.2, "dining shell": 2.2, "dining cantilever": 0.8, "dining stacking": 1.2,
        "folding": 0.5, "office desk swivel": 3, "armchair": 2, "armchair wing": 0.7, "armchair tub": 1.4,
    }  # fmt: skip
    name = style(rng, like, weights)
    match name.split()[-1]:
        case "wooden" | "padded":
            return _wooden(rng, "padded" in name)
        case "shell":
            return _shell(rng)
        case "swivel":
            return _office(rng)
        case "tub":
            return _tub(rng)
        case "armchair" | "wing":
            return upholstered(rng, 1, name)
    return _tubular(rng, name)
