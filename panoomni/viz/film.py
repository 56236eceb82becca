"""The frames of the video that `panoomni detect` draws."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from panoomni.io.results import Objects
from panoomni.viz.figure import draw_figure
from panoomni.viz.style import object_marks

FILM_WIDTH_PX = 2048


class Film:
    """Draws each frame at one size. The view from above only widens, so that it holds still."""

    def __init__(self) -> None:
        self._reaches_m = [0.0, 0.0]  # rooms do not take a street's scale

    def __call__(self, rgb: NDArray[np.uint8], objects: Objects) -> Image.Image:
        """The figure for a level panorama (H, W, 3) and its objects."""
        if (room := objects.room_layout) is None:
            ends_m = [one["distance_m"] + one["length_m"] / 2 for one in objects]
        else:
            ends_m = room.outline_m.norm(dim=1).tolist()
        reach_m = self._reaches_m[room is None] = max([self._reaches_m[room is None], *ends_m])
        return draw_figure(
            rgb, objects.camera, object_marks(objects), FILM_WIDTH_PX, reach_m, room=room, fixed_size=True
        )
