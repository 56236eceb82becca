"""Which pretrained 2D detector finds which class."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from panoomni.errors import PanoOmniError
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.detector_2d import ClosedDetector, Detector2D
from panoomni.models.frozen.features import frozen_detections
from panoomni.models.frozen.prompted import prompted_family
from panoomni.models.omniact3d.open_detector.proposals import Proposals, detect_in_rings
from panoomni.models.omniact3d.open_detector.riders import find_riders
from panoomni.models.omniact3d.open_detector.rings import Ring, detection_rings

RIDER_PARTS = ("person", "bicycle", "motorcycle")
_RIDER = -1


@dataclass(frozen=True)
class Finder:
    """A 2D detector, the model's class index for each of its label ids that is wanted, and the views that it sees."""

    detector: Detector2D
    class_of_id: dict[int, int]
    rings_of: Callable[[Panorama], tuple[Ring, ...]] = detection_rings

    def finds_any(self, labels: Collection[int]) -> bool:
        """Whether it finds one of the model's classes `labels`."""
        return any(label in labels for label in self.class_of_id.values())

    def __call__(self, panorama: Panorama) -> Proposals:
        """Run the detector on views of a panorama.

        Args:
            panorama: The image.

        Returns:
            The proposals of the wanted classes, with the model's labels and with duplicates.
        """
        detect = partial(detect_in_rings, self.detector)
        found = frozen_detections(self.detector, panorama, self.rings_of, detect, Proposals)
        if _RIDER in self.class_of_id:
            found, riders = find_riders(found, *(self.detector.ids_of(part)[0] for part in RIDER_PARTS))
            found = Proposals.cat([found, replace(riders, labels=torch.full_like(riders.labels, _RIDER))])
        labels = found.labels.new_tensor([self.class_of_id.get(label, -1) for label in found.labels.tolist()])
        return replace(found, labels=labels)[labels >= 0]


def detector_names(detector_2d: str | Sequence[str] | None) -> list[str]:
    """The names in a setting that may hold none, one or several."""
    return [] if not detector_2d else [detector_2d] if isinstance(detector_2d, str) else list(detector_2d)


def assign_finders(
    names: Sequence[str], sources: Mapping[str, Sequence[str] | None], riders: str | None
) -> list[Finder]:
    """Give each class to the first 2D detector that has it. A text-prompted detector has every class.

    Args:
        names: The detectors, by hub name or folder.
        sources: `ClassPrior.sources` of each class, in the order of the labels.
        riders: The class of people on bicycles and motorcycles.

    Returns:
        The detectors that have work, each with its classes.
    """
    classes = list(sources)
    named = {source.lower(): index for index, given in enumerate(sources.values()) for source in given or ()}
    own = {name: index for index, name in enumerate(classes) if sources[name] is None}
    finders, lacks_riders = [], bool(riders)
    offered: list[str] = []
    for name in names:
        if family := prompted_family(name):
            prompts = [*named, *(one.lower() for one in own), *(RIDER_PARTS if lacks_riders else ())]
            if not prompts:
                continue
            detector: Detector2D = family(name, list(dict.fromkeys(prompts)))
        else:
            detector = ClosedDetector(name)
        offered += detector.label_ids
        # A class's own name must match exactly: a stored model has learnt the classes whose names did not.
        had = [one for one in own if family or one in detector.label_ids]
        pairs = [(one, named.pop(one)) for one in list(named) if detector.ids_of(one)]
        pairs += [(one, own.pop(one)) for one in had]
        class_of_id = {label: index for source, index in pairs for label in detector.ids_of(source)}
        if lacks_riders and riders and riders in sources and all(map(detector.ids_of, RIDER_PARTS)):
            class_of_id[_RIDER], lacks_riders = classes.index(riders), False
        if class_of_id:
            finders.append(Finder(detector, class_of_id))
    if names and named:
        raise PanoOmniError(
            f"'{', '.join(names)}' has no class named {', '.join(sorted(named))}. In model.detector.priors, set "
            f"`sources` to () to learn the class, or to some of: {', '.join(offered)}."
        )
    if lacks_riders:
        raise PanoOmniError(f"`riders` needs '{riders}' among the classes, and a 2D detector of {RIDER_PARTS}.")
    return finders
