"""Boxes, their uncertainty, trails and the path as lines in the 3D view, and which box a click means."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import viser
from numpy.typing import NDArray

from panoomni.geometry.boxes import box_outlines, box_points
from panoomni.io.maps import Box, MapObject
from panoomni.viz.style import Colour

Array = NDArray[np.float64]

_FRONT_CROSS = ((1, -1, -1), (1, 1, 1), (1, 1, -1), (1, -1, 1))
_CIRCLE = np.array([(math.cos(angle), math.sin(angle), 0) for angle in np.linspace(0, math.tau, 17)])


class Shown(NamedTuple):
    """An object, with its box at the current step in the scene's frame, and the colour of its lines."""

    member: MapObject
    box: Box
    colour: Colour


def yaw_to_wxyz(yaw_rad: float) -> tuple[float, float, float, float]:
    """The quaternion of a turn about z."""
    return math.cos(yaw_rad / 2), 0.0, 0.0, math.sin(yaw_rad / 2)


def polyline(points: Array) -> Array:
    """The segments (..., N - 1, 2, 3) that join points (..., N, 3)."""
    return np.stack([points[..., :-1, :], points[..., 1:, :]], -2)


def box_segments(shown: Sequence[Shown]) -> tuple[Array, NDArray[np.uint8]]:
    """The segments (S, 2, 3) and colours (S, 3) of boxes, with a cross on a front and a circle of uncertainty."""
    boxes = torch.tensor([one.box for one in shown], dtype=torch.float64).reshape(-1, 7)
    stds_m = np.array([one.member.position_std_m or 0.0 for one in shown])
    feet_m = box_points(boxes, boxes.new_tensor([(0, 0, -1)])).numpy()
    crosses = box_points(boxes, boxes.new_tensor(_FRONT_CROSS)).reshape(-1, 2, 2, 3).numpy()
    parts = [box_outlines(boxes, 2).numpy(), crosses, polyline(feet_m + stds_m[:, None, None] * _CIRCLE)]
    has_part = np.array([(True, one.member.has_front, bool(one.member.position_std_m)) for one in shown], bool).reshape(
        -1, 3
    )
    drawn = has_part.repeat([part.shape[1] for part in parts], axis=1)
    colours = np.array([one.colour for one in shown], np.uint8).reshape(-1, 3)
    return np.concatenate(parts, 1)[drawn], colours.repeat(drawn.sum(1), axis=0)


def picked(shown: Sequence[Shown], start: Sequence[float], direction: Sequence[float]) -> list[int]:
    """The ids of the boxes that a ray passes through. Those that look smallest come first, or none could be reached."""
    boxes = np.reshape([one.box for one in shown], (-1, 7))
    turns = np.exp(-1j * boxes[:, 6])

    def local(vectors: Array) -> Array:
        flat = (vectors[..., 0] + 1j * vectors[..., 1]) * turns
        return np.stack([flat.real, flat.imag, np.broadcast_to(vectors[..., 2], flat.shape)], -1)

    starts, steps = local(start - boxes[:, :3]), local(np.array(direction))
    ends = (np.multiply.outer([-0.5, 0.5], boxes[:, 3:6]) - starts) / np.where(steps == 0, 1e-12, steps)
    hit = ends.min(0).max(-1).clip(0) <= ends.max(0).min(-1)
    spans = np.linalg.norm(boxes[:, 3:6], axis=1) / np.linalg.norm(starts, axis=1).clip(1e-6)
    return [shown[index].member.id for index in spans.argsort() if hit[index]]


class Outlines:
    """Groups of lines. Each is one node, which is sent again only when it changes, so thousands of boxes stay quick."""

    def __init__(self, scene: viser.SceneApi) -> None:
        self._scene = scene
        self._groups: dict[str, tuple[Any, Array, NDArray[np.uint8]]] = {}
        self._labels: list[Any] = []

    def lines(self, name: str, segments_m: Array, colours: NDArray[np.uint8] | Colour, width_px: float) -> None:
        """Make the group `name` these segments (S, 2, 3), in one colour or each (S, 3) in its own."""
        linear = (255 * np.divide(colours, 255) ** 2.2).astype(np.uint8)  # as the page takes a line's colour
        both_ends = np.broadcast_to(linear.reshape(-1, 1, 3), segments_m.shape)
        if (earlier := self._groups.get(name)) is not None:
            if np.array_equal(earlier[1], segments_m) and np.array_equal(earlier[2], both_ends):
                return
            if not len(segments_m):
                self._groups.pop(name)[0].remove()
        if len(segments_m):
            node = self._scene.add_line_segments(
                f"/{name}", segments_m, both_ends.copy(), thickness=width_px, thickness_units="screen"
            )
            self._groups[name] = (node, segments_m, both_ends)

    def captions(self, captions: Sequence[tuple[str, Box]]) -> None:
        """Write each text above its box."""
        while len(self._labels) < len(captions):
            self._labels.append(self._scene.add_label(f"/caption{len(self._labels)}", "", anchor="bottom-center"))
        for label, (text, (x, y, z, _, _, height, _)) in zip(self._labels, captions, strict=False):
            label.text, label.position = text, (x, y, z + height / 2)
        for index, label in enumerate(self._labels):
            label.visible = index < len(captions)
