import numpy as np
import pytest

from panoomni.metrics.frames import Frame
from panoomni.metrics.identity import idf1


def boxes(*xs_m):
    return np.reshape([[x_m, 0, 0, 4, 2, 1.5, 0] for x_m in xs_m], (-1, 7)).astype(float)


def test_idf1_is_as_worked_out_on_paper():
    """One car in four frames: three boxes of track 1, one of track 2, one false box, and one on an ignored car."""
    video = []
    for places_m, ids in (([10], [1]), ([11, 25], [1, 7]), ([10, -20], [1, 8]), ([10], [2])):
        found = (boxes(*places_m), np.ones(len(ids)), np.zeros(len(ids), int))
        video.append((Frame(*found, boxes(10), np.zeros(1, int), boxes(-20), np.zeros(len(ids), bool)), ids, ["a"]))
    assert idf1(video, 0, 0.5, 40) == pytest.approx(2 * 3 / (4 + 5))
    assert idf1(video, 0, 1.1, 40) == 0
