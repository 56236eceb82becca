"""Simple shapes for every role, for when there is no mesh."""

import zlib
from dataclasses import replace
from functools import cache

import numpy as np
import trimesh
import yaml

from panoomni.data.render.mesh import Material, Mesh
from panoomni.paths import ASSETS

VARIANTS = 8
_PAINTS = {
    "main": Material((0.35, 0.25, 0.15)),
    "dark": Material((0.02, 0.02, 0.02)),
    "pale": Material((0.75, 0.75, 0.72)),
    "glass": Material((0.01, 0.015, 0.02), gloss=1),
    "skin": Material((0.5, 0.28, 0.2)),
    "cloth": Material((0.05, 0.08, 0.2)),
    "leaf": Material((0.04, 0.12, 0.02)),
    "yellow": Material((1, 0.8, 0.1)),
    "red": Material((0.6, 0.04, 0.03)),
    "blue": Material((0.03, 0.1, 0.7)),
    "green": Material((0.03, 0.4, 0.07)),
}

SHAPES = yaml.safe_load((ASSETS / "shapes.yaml").read_bytes())


@cache
def _solid(name: str) -> Mesh:
    """A solid that fills the cube from -1 to 1."""
    if name == "box":
        return Mesh.flat(trimesh.creation.box((2, 2, 2)).triangles, Material())
    if name == "wheel":
        return _solid("post").moved([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    shape = trimesh.creation.icosphere(2) if name == "ball" else trimesh.creation.cylinder(1, 2, sections=16)
    mesh = Mesh.flat(shape.triangles, Material())
    return replace(mesh, normals=mesh.corners) if name == "ball" else mesh


@cache
def builtin_mesh(role: str, variant: int) -> Mesh:
    """One of the `VARIANTS` shapes of a role, which differ in size and proportions."""
    shape, by_paint = SHAPES[role], dict[str, list[Mesh]]()
    rng = np.random.default_rng([zlib.crc32(role.encode()), variant])
    bend = rng.uniform(0.88, 1.12)
    for solid, paint, *numbers in map(str.split, shape["parts"]):
        ends = np.array(numbers, float).reshape(3, 2)
        ends[2] **= bend
        for side in (1, -1) if ends[1, 0] > 0 else (1,):
            part = _solid(solid).moved(np.diag(np.diff(ends)[:, 0] / 2), ends.mean(1) * [1, side, 1])
            by_paint.setdefault(paint, []).append(part)
    groups = [Mesh.join(parts) for parts in by_paint.values()]
    painted = [
        replace(mesh, paint=0 * mesh.paint, materials=[_PAINTS[paint]])
        for paint, mesh in zip(by_paint, groups, strict=True)
    ]
    return Mesh.join(painted).standing(shape["size_m"] * rng.uniform(0.93, 1.07, 3))
