"""What was found in one panorama, and its JSON. docs/formats.md describes that."""

import json
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import from_bottom_centre, to_bottom_centre
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.placement import Placement
from panoomni.geometry.pose import Pose
from panoomni.geometry.room_layout import RoomLayout
from panoomni.geometry.structures import Detections
from panoomni.io.projections import Layout
from panoomni.io.tables import as_text, printable
from panoomni.paths import atomic_write

FORMAT_VERSION = 1
JOURNAL_SUFFIX = ".unfinished.jsonl"
_MAX_BYTES = 20_000_000  # of one record


@dataclass(frozen=True)
class Objects:
    """The objects in one panorama, best first, in the level frame: x at longitude 0, y left, z up, in metres.

    Attributes:
        found: Boxes by their centre, scores and labels, on the CPU.
        classes: The name of each label.
        camera: The level panorama's.
        has_fronts: Whether a yaw tells front from back.
        placement: Where the image lay on its camera's sphere, and that camera's tilt.
        track_ids: In a video, the number that each object keeps from frame to frame.
        layout: How the file held the panorama.
        notes: Sentences on what was done to the image without being asked for, such as levelling it.
        room_layout: Indoors, the outline of the floor and the height of the ceiling.
        method: What ran, such as "OmniAct3D" or "PanoGSDet + OmniAct3D".
        camera_height_estimated: Whether `camera.height_m` was estimated from the scene, and not given.
        frontless: The classes whose yaw does not tell front from back although `has_fronts` is true.
        velocities_m_s: In a video, each object's x and y velocity over the ground.
        bridged: In a video, whether each object was missed in this frame, and has its box from other frames.
        pose: The level frame in the world of a map.
        is_searched: False for a video's frame whose boxes all come from its neighbours.
    """

    found: Detections
    classes: tuple[str, ...]
    camera: ERPCamera
    has_fronts: bool = True
    placement: Placement | None = None
    track_ids: tuple[int, ...] | None = field(default=None, kw_only=True)
    layout: Layout = field(default_factory=Layout, kw_only=True)
    notes: tuple[str, ...] = field(default=(), kw_only=True)
    room_layout: RoomLayout | None = field(default=None, kw_only=True)
    method: str | None = field(default=None, kw_only=True)
    camera_height_estimated: bool = field(default=False, kw_only=True)
    frontless: tuple[str, ...] = field(default=(), kw_only=True)
    velocities_m_s: tuple[tuple[float, float], ...] | None = field(default=None, kw_only=True)
    bridged: tuple[bool, ...] | None = field(default=None, kw_only=True)
    pose: Pose | None = field(default=None, kw_only=True)
    is_searched: bool = field(default=True, kw_only=True)

    @property
    def summary(self) -> str:
        """One line on the method, the camera's height and the room, as far as they are known."""
        parts = [f"Method: {printable(self.method)}."] if self.method else []
        if self.camera.height_m is not None:
            parts.append(f"Camera height: {self.camera.height_m:.2f} m{' (estimated)' * self.camera_height_estimated}.")
        if (room := self.room_layout) is not None:
            parts.append(f"Room: {room.area_m2:.1f} sq m, {room.height_m:.2f} m high.")
        return " ".join(parts)

    def has_front(self, name: str) -> bool:
        """Whether the yaw of the class `name` tells front from back."""
        return self.has_fronts and name not in self.frontless

    def __len__(self) -> int:
        return len(self.found)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Each object as a dict. x, y and z are its centre. Angles are counter-clockwise from x, seen from above.

        `distance_std_m` is the standard deviation of `distance_m`, or None if the model gives none.
        """
        rows = zip(self.found.boxes.tolist(), self.found.scores.tolist(), self.found.labels.tolist(), strict=True)
        stds_m = self.found.range_stds_m
        for index, ((x, y, z, length, width, height, yaw), score, label) in enumerate(rows):
            yield {
                "id": index + 1 if self.track_ids is None else self.track_ids[index],
                "class": self.classes[label],
                "score": score,
                "distance_m": math.hypot(x, y),
                "bearing_deg": math.degrees(math.atan2(y, x)),
                "x_m": x, "y_m": y, "z_m": z,
                "length_m": length, "width_m": width, "height_m": height,
                "yaw_deg": math.degrees(yaw),
                "distance_std_m": None if stds_m is None else float(stds_m[index]),
            }  # fmt: skip

    def __str__(self) -> str:
        rows = [["id", "class", "score", "distance", "direction", "l x w x h (m)", "yaw"]]
        for one in self:
            side = f"{abs(one['bearing_deg']):.0f} deg {'left' if one['bearing_deg'] >= 0 else 'right'}"
            size, yaw = "{length_m:.2f} x {width_m:.2f} x {height_m:.2f}".format(**one), f"{one['yaw_deg']:.0f} deg"
            doubt = "" if one["distance_std_m"] is None else f" +- {max(one['distance_std_m'], 0.1):.1f}"
            distance = f"{one['distance_m']:.1f}{doubt} m"
            rows.append([str(one["id"]), one["class"], f"{one['score']:.2f}", distance, side, size, yaw])
        lines = [self.summary, *map(printable, self.notes), as_text(rows) if len(self) else "nothing found"]
        return "\n".join(filter(None, lines))

    def to_json(self) -> dict[str, Any]:
        """The record that a result file holds: mmdet3d's keys, with boxes by their bottom centre, and the camera."""
        record = {
            "format_version": FORMAT_VERSION,
            "classes": list(self.classes),
            "camera": asdict(self.camera),
            "box_type_3d": "LiDAR",
            "labels_3d": self.found.labels.tolist(),
            "scores_3d": self.found.scores.tolist(),
            "bboxes_3d": to_bottom_centre(self.found.boxes).tolist(),
            "has_fronts": self.has_fronts,
        }
        if self.found.range_stds_m is not None:
            record["range_stds_m"] = self.found.range_stds_m.tolist()
        if self.placement is not None:
            record["placement"] = asdict(self.placement)
            record["camera_from_level"] = self.placement.level_from_camera.T.tolist()
        if self.layout != Layout():
            record["layout"] = asdict(self.layout)
        if self.notes:
            record["notes"] = list(self.notes)
        if self.method is not None:
            record["method"] = self.method
        if self.camera_height_estimated:
            record["camera_height_estimated"] = True
        if self.frontless:
            record["frontless_classes"] = list(self.frontless)
        if self.room_layout is not None:
            record["room"] = self.room_layout.to_json()
        if self.velocities_m_s is not None:
            record["velocities_m_s"] = list(map(list, self.velocities_m_s))
        if self.bridged is not None:
            record["bridged"] = list(self.bridged)
        if not self.is_searched:
            record["searched"] = False
        if self.pose is not None:
            record["pose"] = self.pose._asdict()
        return record if self.track_ids is None else record | {"track_ids": list(self.track_ids)}

    @staticmethod
    def from_json(record: Mapping[str, Any]) -> "Objects":
        """The inverse of `to_json`."""
        boxes = from_bottom_centre(torch.tensor(record["bboxes_3d"], dtype=torch.float32).reshape(-1, 7))
        scores, labels = torch.tensor(record["scores_3d"]).float(), torch.tensor(record["labels_3d"]).long()
        classes, ids = tuple(map(str, record["classes"])), record.get("track_ids")
        if not len(boxes) == len(scores) == len(labels) or not all(0 <= one < len(classes) for one in labels.tolist()):
            raise ValueError("its boxes, scores, labels and classes do not agree")
        stds_m = torch.tensor(record["range_stds_m"]).float().reshape(len(boxes)) if "range_stds_m" in record else None
        placement = Placement(**record["placement"]) if "placement" in record else None
        room = RoomLayout.from_json(record["room"]) if "room" in record else None
        if room is not None and not (0 < room.area_m2 < math.inf and 0 < room.height_m < math.inf):
            raise ValueError("its room has no floor or no height")
        rest = (ERPCamera(**record["camera"]), record.get("has_fronts", True), placement)
        return Objects(
            Detections(boxes, scores, labels, stds_m),
            classes,
            *rest,
            track_ids=None if ids is None else tuple(ids),
            layout=Layout(**record.get("layout", {})),
            notes=tuple(map(str, record.get("notes", ()))),
            room_layout=room,
            method=str(record["method"]) if "method" in record else None,
            camera_height_estimated=bool(record.get("camera_height_estimated")),
            frontless=tuple(map(str, record.get("frontless_classes", ()))),
            velocities_m_s=tuple(map(tuple, record["velocities_m_s"])) if "velocities_m_s" in record else None,
            bridged=tuple(record["bridged"]) if "bridged" in record else None,
            pose=Pose(**record["pose"]) if "pose" in record else None,
            is_searched=bool(record.get("searched", True)),
        )


def json_line(record: Mapping[str, Any]) -> str:
    """`record` as one line of ASCII."""
    return json.dumps(record, allow_nan=False) + "\n"


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    """Write `record`, whole or not at all."""
    with atomic_write(path) as partial:
        partial.write_text(json_line(record), encoding="utf-8")


def result_files(folder: Path) -> list[Path]:
    """The results below a `preds` folder, in order. Any other JSON there gets a warning."""
    found = []
    for path in sorted([*folder.rglob("*.json"), *folder.rglob("*.jsonl")]):
        if path.name.startswith("._") or path.name.endswith(JOURNAL_SUFFIX):  # macOS's own, and a video under way
            continue
        if first_record(path) is None:
            warnings.warn(f"{path} is not a result that this panoomni can read, so it was left out.", stacklevel=2)
        else:
            found.append(path)
    return found


def first_record(path: Path) -> dict[str, Any] | None:
    """The first record at `path`, or None if no result is there."""
    with suppress(OSError, PanoOmniError):
        for record, _ in read_results(path):
            return record
    return None


def read_results(path: Path, offset: int = 0) -> Iterator[tuple[dict[str, Any], Objects]]:
    """The record in an image's `.json`, or each in a video's `.jsonl` from the byte `offset` on, with its objects."""
    with path.open("rb") as file:
        file.seek(offset)
        read = file.readline if path.suffix.lower() == ".jsonl" else file.read
        while text := read(_MAX_BYTES):
            if not text.strip():
                continue
            try:
                record = json.loads(text)
                if record["format_version"] > FORMAT_VERSION:
                    raise PanoOmniError(
                        f"{path} has the newer format version {record['format_version']}. Upgrade panoomni."
                    )
                objects = Objects.from_json(record)
            except (KeyError, RuntimeError, TypeError, ValueError) as error:
                raise PanoOmniError(f"{path} is not a whole result of `panoomni detect` ({error!r}).") from error
            yield record, objects
