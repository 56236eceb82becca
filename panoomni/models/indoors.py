"""A room by both methods: PanoGSDet's furniture, and the people, screens and other things that OmniAct3D finds."""

import copy
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from panoomni.geometry.iou import suppress
from panoomni.geometry.outlines import keep_inside
from panoomni.geometry.regions import box_regions, region_iou
from panoomni.geometry.sphere import horizontal_range, points_to_angles
from panoomni.geometry.structures import Detections, Panorama
from panoomni.models.frozen.prompted import Owl
from panoomni.models.omniact3d import OmniAct3DNetwork, OpenDetector
from panoomni.models.omniact3d.open_detector.rings import room_rings
from panoomni.models.panogsdet import PanoGSDetNetwork, Room
from panoomni.models.panogsdet.review import MIRROR_ID, PICTURE_ID, SAME_OBJECT_IOU, sample_regions

_OUTDOOR_PARTS = ("geometry", "erga", "varc", "fusion")  # the learnt geometry, which knows only streets
_PERSON = "pedestrian"
_MAP_SPREAD = 0.1  # of the log range that the room's map gives an object


def settle(found: Detections, room: Room, person: int) -> Detections:
    """Bring OmniAct3D's boxes into a room: drop what a mirror or a picture shows, and draw the rest to its surface.

    Args:
        found: The boxes, in the panorama frame.
        room: PanoGSDet's result for that panorama.
        person: The label of people. Anything else that stands beyond the walls is dropped, as it is not in the room.

    Returns:
        The boxes that are kept. Each has moved along its ray and grown with its range, the more the less sure that was.
    """
    if room.nyu40 is not None:
        flat = room.nyu40[MIRROR_ID] + room.nyu40[PICTURE_ID]
        found = found[sample_regions(flat, box_regions(found.boxes)).mean(1) < 0.5]
    if found.range_stds_m is None or not len(found):
        return found
    boxes, level_m = found.boxes, horizontal_range(found.boxes)
    ranges_m = sample_regions(room.sphere_range_m, box_regions(boxes)).quantile(boxes.new_tensor([0.5, 1]), 1)
    mapped_m, farthest_m = ranges_m * points_to_angles(boxes[:, :3])[1].cos() + boxes[:, 3:5].amin(-1) / 2
    variances = (found.range_stds_m / level_m).square()
    scales = (mapped_m / level_m) ** (variances / (variances + _MAP_SPREAD**2))
    scales = torch.where(ranges_m[0] > 0, scales.minimum(farthest_m / level_m), 1)  # nothing shows through a surface
    boxes = torch.cat([scales[:, None] * boxes[:, :6], boxes[:, 6:]], -1)
    boxes, inside = keep_inside(boxes, room.layout) if room.layout else (boxes, torch.ones_like(level_m))
    return replace(found, boxes=boxes, range_stds_m=None)[(inside >= 0.5) | (found.labels == person)]


def for_rooms(network: OmniAct3DNetwork) -> OmniAct3DNetwork:
    """A network that shares the weights of `network`, sees four views, and takes its boxes from the lift alone."""
    other, detector = copy.copy(network), copy.copy(network.detector)
    assert isinstance(detector, OpenDetector)
    detector.finders = [
        replace(finder, rings_of=partial(room_rings, is_square=isinstance(finder.detector, Owl)))
        for finder in detector.finders
    ]
    other._modules = network._modules | {"detector": detector} | dict.fromkeys(_OUTDOOR_PARTS)
    return other


class Indoors:
    """Both shipped networks as one detector of rooms.

    Args:
        furniture: It gives the room, the camera's height and its own classes.
        others: It has none of those classes, and is as `for_rooms` gives it.

    Attributes:
        classes: Those of `furniture` and then those of `others`.
    """

    method = "PanoGSDet + OmniAct3D"

    def __init__(self, furniture: PanoGSDetNetwork, others: OmniAct3DNetwork) -> None:
        self.furniture, self.others, self.classes = furniture, others, (*furniture.classes, *others.classes)

    def __call__(self, panorama: Panorama, range_m: Tensor | None, score_thr: float) -> Room:
        """Find everything in one room.

        Args:
            panorama: The image and its camera.
            range_m: None to predict the range, or a map (h, w) in metres over its latitudes, with 0 in holes.
            score_thr: The least score to report.

        Returns:
            The room, whose objects are of `classes`, best first.
        """
        room = self.furniture.down_to(score_thr).describe([panorama], [range_m], anchor=True)[0]
        camera = replace(panorama.camera, height_m=panorama.camera.height_m or room.camera_height_m)
        others = self.others.down_to(score_thr)(replace(panorama, camera=camera))
        others = settle(others, room, self.others.classes.index(_PERSON))
        found = Detections.cat([room.found, replace(others, labels=others.labels + len(self.furniture.classes))])
        # Both may have a name for one thing, such as a toilet. Someone on a chair is two things.
        regions, theirs = box_regions(found.boxes), found.labels >= len(self.furniture.classes)
        things = found.labels != self.classes.index(_PERSON)
        clashes = (region_iou(regions, regions) > SAME_OBJECT_IOU) & (theirs[:, None] | theirs)
        return replace(room, found=found[suppress(clashes & things & things[:, None], found.scores)])
