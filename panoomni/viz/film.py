"""The frames of the video that `panoomni detect` draws."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from panoomni.io.results import Objects
from panoomni.viz.figure import draw_figure
from panoomni.viz.style import object_marks

FILM_WIDTH_PX = 2048


class PlanReach:
    """The scale of the view from above. It only widens, so that it holds still."""

    def __init__(self) -> None:
        self._reaches_m = [0.0, 0.0]  # rooms do not take a street's scale

    def widened(self, objects: Objects) -> float:
        """How far it reaches, in metres, once it has taken in the next frame's objects."""
        if (room := objects.room_layout) is None:
            ends_m = [one["distance_m"] + one["length_m"] / 2 for one in objects]
        else:
            ends_m = room.outline_m.norm(dim=1).tolist()
        reach_m = self._reaches_m[room is None] = max([self._reaches_m[room is None], *ends_m])
        return reach_m


def draw_frame(rgb: NDArray[np.uint8], objects: Objects, reach_m: float) -> Image.Image:
    """The figure for a level panorama (H, W, 3) and its objects. Its size does not depend on the objects."""
    marks = object_marks(objects)
    return draw_figure(rgb, objects.camera, marks, FILM_WIDTH_PX, reach_m, room=objects.room_layout, fixed_size=True)
