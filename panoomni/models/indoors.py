"""A room by both methods: PanoGSDet's furniture, and the people, screens and other things that OmniAct3D finds."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from panoomni.geometry.iou import suppress
from panoomni.geometry.outlines import keep_inside
from panoomni.geometry.regions import box_regions, region_iou
from panoomni.geometry.sphere import horizontal_range, points_to_angles
from panoomni.geometry.structures import Detections, Panorama
from panoomni.models.class_requests import parse_classes
from panoomni.models.frozen.prompted import Owl
from panoomni.models.omniact3d import OmniAct3DNetwork, OpenDetector
from panoomni.models.omniact3d.open_detector.priors import BUILT_IN
from panoomni.models.omniact3d.open_detector.rings import room_rings
from panoomni.models.panogsdet import PanoGSDetNetwork, Room
from panoomni.models.panogsdet.review import MIRROR_ID, PICTURE_ID, SAME_OBJECT_IOU, sample_regions

_OUTDOOR_PARTS = ("geometry", "erga", "varc", "fusion")  # the learnt geometry, which knows only streets
_PERSON = "pedestrian"
_MAP_SPREAD = 0.1  # of the log range that the room's map gives an object
_NEAR_SHARE = 0.1  # the quantile of range that is an object's front, as much of its rectangle shows what lies behind


def _is_one_of(found: Detections, classes: Sequence[str], names: Collection[str]) -> Tensor:
    return torch.tensor([name in names for name in classes], device=found.labels.device)[found.labels]


def settle(found: Detections, room: Room, classes: Sequence[str]) -> Detections:
    """Bring OmniAct3D's boxes into a room: draw them to its surface, and drop those that are not really in it.

    Those are what a mirror or a picture shows and, but for people, what stands beyond the walls. A class that is not
    built in is never dropped, since it may be the mirror, the picture or the window itself.

    Args:
        found: The boxes, in the panorama frame. With an infinite `range_stds_m`, the surface alone places one.
        room: PanoGSDet's result for that panorama.
        classes: The name of each label.

    Returns:
        The boxes that are kept. Each has moved along its ray and grown with its range, the more the less sure that was.
    """
    if room.nyu40 is not None:
        flat = sample_regions(room.nyu40[MIRROR_ID] + room.nyu40[PICTURE_ID], box_regions(found.boxes)).mean(1)
        found = found[(flat < 0.5) | ~_is_one_of(found, classes, BUILT_IN)]
    if found.range_stds_m is None or not len(found):
        return found
    boxes, level_m = found.boxes, horizontal_range(found.boxes)
    ranges_m = sample_regions(room.sphere_range_m, box_regions(boxes)).quantile(boxes.new_tensor([_NEAR_SHARE, 1]), 1)
    front_m = (level_m - boxes[:, 3:5].amin(-1) / 2).maximum(level_m / 2)
    mapped, farthest = ranges_m * points_to_angles(boxes[:, :3])[1].cos() / front_m
    scales = mapped ** (1 / (1 + (_MAP_SPREAD * level_m / found.range_stds_m).square()))
    scales = torch.where(ranges_m[0] > 0, scales.minimum(farthest), 1)  # nothing shows through a surface
    boxes = torch.cat([scales[:, None] * boxes[:, :6], boxes[:, 6:]], -1)
    boxes, inside = keep_inside(boxes, room.layout) if room.layout else (boxes, torch.ones_like(level_m))
    is_kept = (inside >= 0.5) | ~_is_one_of(found, classes, BUILT_IN.keys() - {_PERSON})
    return replace(found, boxes=boxes, range_stds_m=None)[is_kept]


def for_rooms(network: OmniAct3DNetwork, labels: Collection[int]) -> OmniAct3DNetwork:
    """A network that shares the weights of `network`, sees four views, and takes its boxes from the lift alone.

    It runs only the 2D detectors and the heading crops that the classes `labels` need.
    """
    other, detector, aghe = copy.copy(network), copy.copy(network.detector), copy.copy(network.aghe)
    assert isinstance(detector, OpenDetector)
    detector.finders = [
        replace(finder, rings_of=partial(room_rings, is_square=isinstance(finder.detector, Owl)))
        for finder in detector.finders
        if finder.finds_any(labels)
    ]
    if aghe is not None:
        aghe.skip_labels = [*aghe.skip_labels, *(one for one in range(len(network.classes)) if one not in labels)]
    other._modules = network._modules | {"detector": detector, "aghe": aghe} | dict.fromkeys(_OUTDOOR_PARTS)
    return other


class Indoors:
    """Both shipped networks as one detector of rooms.

    Args:
        furniture: It gives the room, the camera's height and its own classes.
        others: It gives the remaining classes.
        choice: If it is given, only the classes of `others` are reported, and `furniture` finds those of them that are
            named here and that it knows.

    Attributes:
        classes: What is reported. With no `choice`, the classes of `furniture` come first.
        frontless: Those that `furniture` finds.
    """

    method = "PanoGSDet + OmniAct3D"

    def __init__(
        self, furniture: PanoGSDetNetwork, others: OmniAct3DNetwork, choice: Collection[str] | None = None
    ) -> None:
        known = furniture.classes
        names = {parse_classes(name, known)[0].name: name for name in (known if choice is None else choice)}
        self.frontless = tuple(names[name] for name in known if name in names)
        self.classes = tuple(dict.fromkeys((*known, *others.classes))) if choice is None else others.classes
        rest = [None if name in self.frontless else name for name in others.classes]
        self.furniture = furniture
        self.others = for_rooms(others, [label for label, name in enumerate(rest) if name])
        self._names = [names.get(name) for name in known], rest
        assert isinstance(others.detector, OpenDetector)
        priors = zip(others.classes, others.detector.priors, strict=False)  # those of context classes follow
        self._sizeless = {name for name, prior in priors if prior.scale_spread}

    def _relabelled(self, found: Detections, names: Sequence[str | None]) -> Detections:
        """`found` with labels of `classes`, given the name of each of its own. Those with none are left out."""
        labels = found.labels.new_tensor([self.classes.index(name) if name else -1 for name in names])[found.labels]
        return replace(found, labels=labels)[labels >= 0]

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
        others = self._relabelled(self.others.down_to(score_thr)(replace(panorama, camera=camera)), self._names[1])
        if others.range_stds_m is not None:  # the lift put these on the floor, but a pillow lies on a bed
            others.range_stds_m[_is_one_of(others, self.classes, self._sizeless)] = torch.inf
        found = Detections.cat([self._relabelled(room.found, self._names[0]), settle(others, room, self.classes)])
        # Both may have a name for one thing, such as a toilet. Someone on a chair is two things.
        regions, theirs = box_regions(found.boxes), ~_is_one_of(found, self.classes, self.frontless)
        things = ~_is_one_of(found, self.classes, [_PERSON])
        clashes = (region_iou(regions, regions) > SAME_OBJECT_IOU) & (theirs[:, None] | theirs)
        return replace(room, found=found[suppress(clashes & things & things[:, None], found.scores)])
