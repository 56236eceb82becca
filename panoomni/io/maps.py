"""A map: the camera's path, and each object once, in the world's frame. docs/formats.md describes its JSON."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from panoomni.errors import PanoOmniError
from panoomni.geometry.pose import Pose
from panoomni.io.results import write_json

FORMAT_VERSION = 1
MAP_FILE, CORRECTED_FILE = "map.json", "corrected.json"
_MAX_BYTES = 500_000_000

Box = tuple[float, float, float, float, float, float, float]


@dataclass(frozen=True, slots=True)
class Stop:
    """One processed frame or photo on the path.

    Attributes:
        result: The index in `ObjectMap.results` of the file that holds its record.
        frame: Its number in the video, or None for a photo.
        time_s: Its time in the video, or None for a photo.
        pose: Its level panorama frame in the world.
    """

    result: int
    frame: int | None
    time_s: float | None
    pose: Pose


@dataclass(frozen=True, slots=True)
class MapObject:
    """One object. Stops are given by their index in `ObjectMap.path`.

    Attributes:
        id: Its track id in the results.
        name: Its class.
        box: Its centre, sizes and yaw in the world, in metres and radians. If it moves, this is at `best_stop`.
        score: From 0 to 1.
        has_front: Whether its yaw tells front from back.
        position_std_m: The standard deviation of its centre on the ground, in the direction that is least sure.
        seen: The first and the last stop of each stretch in which it was followed. It is empty for an added object.
        best_stop: The stop that shows it best.
        crop: Its image there, relative to the map's folder.
        velocity_m_s: Its x and y at `best_stop`, or None if it is still.
        trail: If it moves: rows of stop, x, y, z and yaw, between which it goes straight.
    """

    id: int
    name: str
    box: Box
    score: float = 1.0
    has_front: bool = True
    position_std_m: float | None = None
    seen: tuple[tuple[int, int], ...] = ()
    best_stop: int | None = None
    crop: str | None = None
    velocity_m_s: tuple[float, float] | None = None
    trail: tuple[tuple[float, ...], ...] = ()

    def box_at(self, stop: int) -> Box | None:
        """Its box in the world at a stop, or None if it moves and was not followed then."""
        if not self.trail:
            return self.box
        stops, *places, yaws = np.transpose(self.trail)
        if not stops[0] <= stop <= stops[-1]:
            return None
        x, y, z, yaw = (float(np.interp(stop, stops, values)) for values in (*places, np.unwrap(yaws)))
        return (x, y, z, *self.box[3:6], math.remainder(yaw, math.tau))


@dataclass(frozen=True)
class ObjectMap:
    """The objects along one path.

    Attributes:
        results: The result files, relative to the map's folder: one for a video, and one for each photo of a tour.
        path: The stops, in order.
        objects: By id.
        path_estimated: Whether the path was estimated from the objects, and not given. It then drifts.
        corrects: In a corrected map, the SHA-256 of the `map.json` that it was made from.
    """

    results: tuple[str, ...]
    path: tuple[Stop, ...]
    objects: tuple[MapObject, ...]
    path_estimated: bool = False
    corrects: str | None = None

    def save(self, path: Path) -> None:
        """Write it as JSON, whole or not at all."""
        write_json(path, {"format_version": FORMAT_VERSION, "kind": "map", **asdict(self)})


def _nested_tuples(value: Any) -> Any:
    return tuple(map(_nested_tuples, value)) if isinstance(value, list) else value


def _object(entry: Mapping[str, Any]) -> MapObject:
    one = MapObject(**{key: _nested_tuples(value) for key, value in entry.items()})
    if len(one.box) != 7 or not all(map(math.isfinite, one.box)) or min(one.box[3:6]) <= 0:
        raise ValueError(f"object {one.id} has no proper box")
    return one


def read_map(path: Path) -> ObjectMap:
    """The map that `ObjectMap.save` wrote at `path`."""
    if path.stat().st_size > _MAX_BYTES:
        raise PanoOmniError(f"{path} is larger than {_MAX_BYTES // 10**6} MB, so it is not a map.")
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise PanoOmniError(f"{path} has the newer format version {record['format_version']}. Upgrade panoomni.")
        stops = tuple(Stop(**(one | {"pose": Pose(*one["pose"])})) for one in record["path"])
        objects = tuple(map(_object, record["objects"]))
        return ObjectMap(tuple(record["results"]), stops, objects, record["path_estimated"], record.get("corrects"))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise PanoOmniError(f"{path} is not a whole map of `panoomni detect` ({error!r}).") from error
