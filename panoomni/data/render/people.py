"""Walking and cycling, made by bending standing figures."""

from dataclasses import replace

import numpy as np

from panoomni.data.render.library import Prop
from panoomni.data.render.mesh import Mesh
from panoomni.data.render.scene import Scene

_KNEE, _HIP = 0.28, 0.5  # as shares of a person's height


def striding(mesh: Mesh, stride_m: float) -> Mesh:
    """A standing figure with its left foot that far ahead, and its right foot that far behind."""
    corners = mesh.corners.copy()
    leg = np.interp(corners[..., 2] / mesh.size_m[2], [0, _HIP - 0.08], [1, 0])
    corners[..., 0] += stride_m * leg * np.tanh(corners[..., 1] / 0.02)
    return replace(mesh, corners=corners)


def walker(scene: Scene) -> Prop:
    """A pedestrian, standing or in mid-stride."""
    prop, stride_m = scene.draw("pedestrian"), scene.rng.uniform(-0.3, 0.3) * (scene.rng.random() < 0.7)
    return replace(prop, mesh=striding(prop.mesh, stride_m).standing())


def cyclist(scene: Scene) -> Prop:
    """A person on a bicycle, as one object."""
    rider, bicycle, rng = scene.draw("pedestrian"), scene.draw("bicycle"), scene.rng
    corners, height_m = rider.mesh.corners.copy(), rider.mesh.size_m[2]
    share, lean_m = corners[..., 2] / height_m, rng.uniform(0.15, 0.5)
    raised = (1 + rng.choice([-1, 1]) * np.tanh(corners[..., 1] / 0.02)) / 2  # one pedal is up
    marks = [0, _KNEE, _HIP, 1]
    corners[..., 0] += np.interp(share, marks, [-0.1, 0, -0.28, lean_m - 0.28]) + raised * np.interp(
        share, marks, [0.1, 0.15, 0, 0]
    )
    top_m = 0.92 + height_m * (1 - _HIP) - 0.25 * lean_m
    corners[..., 2] = np.interp(share, marks, [0.12, 0.56, 0.92, top_m]) + raised * np.interp(
        share, marks, [0.27, 0.22, 0, 0]
    )
    frame = bicycle.mesh.standing(np.array([1.72, 0.55, 1.02]) * rng.uniform(0.95, 1.05))
    return Prop(
        Mesh.join([frame, replace(rider.mesh, corners=corners)]).standing(), "cyclist", f"{rider.name}+{bicycle.name}"
    )
