"""The boxes of a whole test, with the settings that scored them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from panoomni.metrics.frames import Frame
from panoomni.metrics.nuscenes import Protocol


@dataclass(frozen=True)
class ScoredBoxes:
    """What the error analysis needs of a test.

    Attributes:
        classes: The name of each class index.
        frames: Each frame's predictions and ground truth.
        protocol: The street metric's settings, or None for the indoor metric.
        iou_thrs: The indoor metric's 3D IoUs.
    """

    classes: Sequence[str]
    frames: Sequence[Frame]
    protocol: Protocol | None = None
    iou_thrs: Sequence[float] = ()

    def as_json(self) -> dict[str, Any]:
        """These boxes in plain Python types, as a report stores them."""
        return {
            "classes": list(self.classes),
            "protocol": self.protocol and asdict(self.protocol),
            "iou_thrs": list(self.iou_thrs),
            "frames": [frame.as_json() for frame in self.frames],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "ScoredBoxes":
        """The inverse of `as_json`."""
        frames = [Frame.from_json(frame) for frame in stored["frames"]]
        return cls(stored["classes"], frames, stored["protocol"] and Protocol(**stored["protocol"]), stored["iou_thrs"])
