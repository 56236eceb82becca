"""The handles by which the selected box is dragged in the 3D view."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import viser
from viser.transforms import SO3

from panoomni.io.maps import Box
from panoomni.viz.viewer.server import Worker

MODES = ("Move and turn", "Resize", "None")
LEAST_SIZE_M = 0.01
_SIZE_PX = 80.0
# Each face's axis of the box, and the turn that points a handle's x out of that face.
_FACES = {
    "front": (0, SO3.identity()),
    "back": (0, SO3.from_z_radians(math.pi)),
    "left": (1, SO3.from_z_radians(math.pi / 2)),
    "right": (1, SO3.from_z_radians(-math.pi / 2)),
    "top": (2, SO3.from_y_radians(-math.pi / 2)),
    "bottom": (2, SO3.from_y_radians(math.pi / 2)),
}


def dragged(box: Box, handle: str, position_m: Any, wxyz: Any) -> Box:
    """`box` once a handle is at this pose. A face moves alone, and the opposite one stays."""
    values = np.array(box)
    if handle == "ground":
        values[:2], values[6] = position_m[:2], SO3(np.array(wxyz)).compute_yaw_radians()
    elif handle == "lift":
        values[2] = position_m[2]
    else:
        axis, turn = _FACES[handle]
        outward = (SO3.from_z_radians(box[6]) @ turn).as_matrix()[:, 0]
        size_m = max((position_m - values[:3]) @ outward + box[3 + axis] / 2, LEAST_SIZE_M)
        values[:3] += (size_m - box[3 + axis]) / 2 * outward
        values[3 + axis] = size_m
    return tuple(values.tolist())


class Handles:
    """Calls `on_drag` with the box, in the scene's frame, as it is dragged, and `on_release` when it is let go."""

    def __init__(
        self, scene: viser.SceneApi, worker: Worker, on_drag: Callable[[Box], None], on_release: Callable[[], None]
    ) -> None:
        self._on_drag, self._on_release = on_drag, on_release
        self._box: Box | None = None
        self._held: str | None = None
        axes = {"ground": (True, True, False), "lift": (False, False, True)} | dict.fromkeys(
            _FACES, (True, False, False)
        )
        self._nodes = {
            name: scene.add_transform_controls(
                f"/handle/{name}",
                _SIZE_PX / (2 if name in _FACES else 1),
                line_width=4,
                fixed=True,
                active_axes=active,
                translation_limits=((-1e9, 1e9),) * 3,
                depth_test=False,
                visible=False,
            )
            for name, active in axes.items()
        }
        for name, node in self._nodes.items():
            node.on_update(partial(self._enqueue, worker, name))

    async def _enqueue(self, worker: Worker, name: str, event: Any) -> None:
        worker.submit(self._drag, name, event.phase, event.target.position.copy(), event.target.wxyz.copy())

    def _drag(self, name: str, phase: str, position_m: Any, wxyz: Any) -> None:
        self._held = None if phase == "end" else name
        if phase != "update":
            self._on_release()
        elif self._box is not None:
            self._box = dragged(self._box, name, position_m, wxyz)
            self._on_drag(self._box)

    def show(self, box: Box | None, mode: str) -> None:
        """Put the handles of one of the `MODES` on `box`."""
        self._box = box
        for name, node in self._nodes.items():
            if box is not None and name != self._held:
                turn, position_m = SO3.from_z_radians(box[6]), np.array(box[:3])
                if name in _FACES:
                    turn = turn @ _FACES[name][1]
                    position_m += box[3 + _FACES[name][0]] / 2 * turn.as_matrix()[:, 0]
                node.position, node.wxyz = position_m, turn.wxyz
            node.visible = box is not None and mode == MODES[name in _FACES]
