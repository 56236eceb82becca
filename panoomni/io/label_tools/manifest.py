"""What an export must remember because the tools have no place for it: each frame's image, tilt, ids and so on."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from panoomni.errors import PanoOmniError
from panoomni.io.box_table import LabelledImage
from panoomni.io.capture import Capture
from panoomni.io.label_tools.files import Files
from panoomni.io.output_names import path_in_record

FORMAT_VERSION = 1
MANIFEST = "panoomni.json"
_STEM = re.compile(r"\d{6,}_[A-Za-z0-9_-]*_po([0-9a-f]{8})")
_MAX_NEIGHBOURS = 1000


def frame_stem(index: int, image: LabelledImage, tag: str) -> str:
    """A name that sorts in order, is safe in every tool, and tells its export when the tool returns it."""
    source = re.sub(r"[^A-Za-z0-9-]+", "_", image.image.stem)[-40:]
    return f"{index:06d}_{source}{'' if image.frame is None else f'_f{image.frame}'}_po{tag}"


def tag_of(stem: str) -> str | None:
    """The tag of the export that named a frame, or None for someone else's frame."""
    return match[1] if (match := _STEM.fullmatch(stem)) else None


def _either(paths: Sequence[str], folder: Path) -> Path:
    """The project may have moved with its images, or alone."""
    beside = Path(os.path.normpath(folder.resolve() / paths[0]))
    return beside if beside.exists() else Path(paths[1])


@dataclass(frozen=True)
class Manifest:
    """One export.

    Attributes:
        tag: Eight hexadecimal digits, with which all its frames' names end.
        classes: By the tool's name for a class: the table's name, and whether it stands for ignored boxes.
        ids: By the number that an object was given in the tool, its id in the table.
        images: By each frame's name, as it was exported.
    """

    tag: str
    classes: Mapping[str, tuple[str, bool]]
    ids: Mapping[str, int | str | None]
    images: Mapping[str, LabelledImage]

    def to_json(self, folder: Path) -> dict[str, Any]:
        """Its record, with paths both from `folder` and from the root."""

        def paths(path: Path | None) -> list[str] | None:
            return [path_in_record(path, folder / MANIFEST), str(path.absolute())] if path else None

        frames = {
            stem: {
                "image": paths(one.image),
                "frame": one.frame,
                "capture": asdict(replace(one.capture, mask=None)),
                "split": one.split,
                "point_cloud": paths(one.point_cloud),
                "names": one.names,
                "boxes": np.round(one.boxes, 4).tolist(),
                "ids": list(one.ids),
            }
            for stem, one in self.images.items()
        }
        about = {"format_version": FORMAT_VERSION, "kind": "label export", "tag": self.tag}
        return about | {"classes": dict(self.classes), "ids": dict(self.ids), "frames": frames}


def _image(entry: Mapping[str, Any], folder: Path) -> LabelledImage:
    limits, names = entry["capture"]["lat_range_deg"], list(entry["names"])
    return LabelledImage(
        _either(entry["image"], folder),
        entry["frame"],
        names,
        np.array(entry["boxes"], np.float64).reshape(len(names), 7),
        [False] * len(names),
        Capture(**{**entry["capture"], "lat_range_deg": limits and tuple(limits), "mask": None}),
        entry["ids"],
        entry["split"],
        entry["point_cloud"] and _either(entry["point_cloud"], folder),
    )


def _read(files: Files, name: PurePosixPath) -> Manifest:
    record, folder = files.json(name), (files.on_disk(name) or files.path).parent
    try:
        if record["format_version"] > FORMAT_VERSION:
            raise PanoOmniError(f"{files.place(name)} has a newer format version. Upgrade panoomni.")
        classes = {key: (str(own), bool(ignored)) for key, (own, ignored) in record["classes"].items()}
        images = {stem: _image(entry, folder) for stem, entry in record["frames"].items()}
        return Manifest(record["tag"], classes, dict(record["ids"]), images)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise PanoOmniError(f"{files.place(name)} is not as it was exported ({error!r}). Restore it.") from error


def _within(files: Files, tag: str) -> Manifest | None:
    for name in files.names:
        if name.name == MANIFEST and json.dumps(tag).encode() in files.read(name, 256):
            return _read(files, name)
    return None


def _neighbours(source: Path) -> list[Path]:
    """The manifests and zips round `source`, and in the current folder."""
    above = [folder / MANIFEST for folder in source.absolute().parents]
    beside = [one for folder in (source.absolute().parent, Path()) for one in sorted(folder.iterdir())]
    return [*above, *(one if one.suffix == ".zip" else one / MANIFEST for one in beside[:_MAX_NEIGHBOURS])]


def find_manifest(tag: str, files: Files, exported: Path | None) -> Manifest:
    """The export with this tag. CVAT and Supervisely return labels without it, so it is also looked for nearby."""
    if manifest := _within(files, tag):
        return manifest
    for path in [exported] if exported else _neighbours(files.path):
        other = None
        with suppress(*(() if exported else (PanoOmniError, OSError))):  # a neighbour may be anything
            other = Files(path)
        if other is not None:
            with other:
                if manifest := _within(other, tag):
                    return manifest
    where = f"{exported} is not that export" if exported else f"that export's {MANIFEST} is not nearby"
    raise PanoOmniError(
        f"The frames in {files.path} came from `panoomni labels export`, and {where}. Give --exported with the folder "
        f"or zip whose frames' names end in po{tag}."
    )
