"""Signs that predictions from another codebase follow other conventions than the ground truth's."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from panoomni.metrics.frames import Floats, Frame
from panoomni.metrics.nuscenes import nearest_free

_MAX_FRAMES, _LEAST_HITS, _FACTOR = 300, 10, 3


def _axes(*rows: tuple[int, int]) -> Floats:
    """The matrix whose rows each take one axis, with a sign."""
    return np.array([sign * np.eye(3)[axis] for sign, axis in rows])


# What takes a centre from each mistaken frame into the panorama's.
_MISTAKES = {
    "have x right, y forward and z up, as nuScenes' LiDAR has": _axes((1, 1), (-1, 0), (1, 2)),
    "have x left, y backward and z up": _axes((-1, 1), (1, 0), (1, 2)),
    "are turned by 180 degrees, with x backward": _axes((-1, 0), (-1, 1), (1, 2)),
    "are mirrored, with y right": _axes((1, 0), (-1, 1), (1, 2)),
    "are mirrored, with x backward": _axes((-1, 0), (1, 1), (1, 2)),
    "have x and y swapped": _axes((1, 1), (1, 0), (1, 2)),
    "have a camera's axes, with x right, y down and z forward": _axes((1, 2), (-1, 0), (-1, 1)),
}
_UNITS = {"are in millimetres": np.eye(3) / 1000, "are in centimetres": np.eye(3) / 100}


def _pairs(frames: Sequence[Frame], reach_m: float, matrix: Floats, own_class: bool = True) -> tuple[Floats, Floats]:
    """Rows (K, 8) of box and label for the best predictions, moved by `matrix`, and for the objects that they reach."""
    found, truth = [np.zeros((0, 8))], [np.zeros((0, 8))]
    for frame in frames[:: max(len(frames) // _MAX_FRAMES, 1)]:
        best = np.argsort(-frame.scores, kind="stable")[: len(frame.true_boxes)]
        rows = np.column_stack([frame.boxes[best] + frame.info.box_offset_m, frame.labels[best]])
        gt_rows = np.column_stack([frame.true_boxes + frame.info.box_offset_m, frame.true_labels])
        gaps_m = np.linalg.norm((rows[:, :3] @ matrix.T)[:, None, :2] - gt_rows[:, :2], axis=-1)
        if own_class:
            gaps_m[rows[:, 7:] != gt_rows[:, 7]] = np.inf
        partner = nearest_free(gaps_m, np.arange(len(best)), reach_m)
        found.append(rows[partner >= 0])
        truth.append(gt_rows[partner[partner >= 0]])
    return np.concatenate(found), np.concatenate(truth)


def wrong_convention(frames: Sequence[Frame], classes: Sequence[str], reach_m: float) -> str | None:
    """A sentence on why the predictions cannot be in the ground truth's frame or classes, or None if they may be.

    A prediction reaches an object that is within `reach_m` on the ground.
    """
    total = sum(len(frame.true_boxes) for frame in frames[:: max(len(frames) // _MAX_FRAMES, 1)])
    plain = len(_pairs(frames, reach_m, np.eye(3))[0])
    # A weak model reaches a few objects by chance in any frame.
    enough = max(_FACTOR * plain, _LEAST_HITS, total / 10)
    ranges_m, true_m = (
        np.linalg.norm(np.concatenate([getattr(frame, name)[:, :3] for frame in frames]), axis=-1)
        for name in ("boxes", "true_boxes")
    )
    far_off = bool(len(ranges_m) and len(true_m) and np.quantile(ranges_m, 0.25) > _FACTOR * true_m.max())
    mistakes = _UNITS if far_off else _MISTAKES
    hits, cause = max((len(_pairs(frames, reach_m, matrix)[0]), cause) for cause, matrix in mistakes.items())
    if hits >= enough:
        return (
            f"The boxes seem to {cause.replace('are ', 'be ', 1)}: read so, {hits} of the best lie on an object, and "
            f"as they are, {plain}. They must be in metres, with x at the image's centre, y left and z up."
        )
    found, truth = _pairs(frames, reach_m, np.eye(3), own_class=False)
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (found[:, 7].astype(int), truth[:, 7].astype(int)), 1)
    said, true = linear_sum_assignment(confusion, maximize=True)
    renamed = confusion[said, true]
    # A weak model's wrong classes are scattered, or all one. Those of a wrong order are neither.
    if renamed.sum() >= max(enough, 0.6 * len(found)) and (renamed[said != true] >= _FACTOR).sum() > 1:
        most = (renamed * (said != true)).argmax()
        return (
            f"The classes seem to be in another order: {len(found)} of the best boxes lie on an object, but only "
            f"{plain} have its class. Most often, '{classes[true[most]]}' is called '{classes[said[most]]}'."
        )
    if far_off and not plain:
        return (
            f"The boxes seem to be in another frame or unit: half lie over {np.median(ranges_m):.0f} m from the "
            f"camera, and the farthest object is at {true_m.max():.0f} m."
        )
    return None


def doubtful_conventions(frames: Sequence[Frame], reach_m: float, has_fronts: bool) -> list[str]:
    """Sentences on sizes, heights and headings that look like another convention, but could be a weak model's."""
    found, truth = _pairs(frames, reach_m, np.eye(3))
    doubts = []
    if len(found) >= _LEAST_HITS:
        rise = (found[:, 2] - truth[:, 2]) / truth[:, 5].clip(1e-6)
        for sign, words in ((-1, "low, as if given by their bottom"), (1, "high, as if a centre was read as a bottom")):
            if np.mean(np.abs(rise - sign / 2) < 0.2) > 0.7:
                doubts.append(f"The boxes lie half their height too {words}.")
    long = truth[:, 3] > 1.5 * truth[:, 4]
    if has_fronts and long.sum() >= _LEAST_HITS:
        found, truth = found[long], truth[long]
        if np.mean(found[:, 3] < found[:, 4]) > 0.8:
            doubts.append("Length and width seem swapped. A submission's size is width, length and height.")

        def share_right(yaws: Floats) -> float:
            return float(np.mean(np.cos(yaws - truth[:, 6]) > np.cos(np.pi / 8)))

        forms = {"-yaw": -found[:, 6], "-yaw - pi/2": -found[:, 6] - np.pi / 2, "yaw + pi": found[:, 6] + np.pi}
        forms |= {"yaw + pi/2": found[:, 6] + np.pi / 2, "yaw - pi/2": found[:, 6] - np.pi / 2}
        share, form = max((share_right(yaws), form) for form, yaws in forms.items())
        if share > max(0.5, 2 * share_right(found[:, 6])):
            doubts.append(f"Headings fit far better as {form}. Yaw must be counter-clockwise from x.")
    return doubts
