"""Which of a LiDAR's scans goes with each image."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from panoomni.errors import PanoOmniError
from panoomni.io.box_table import LabelledImage
from panoomni.io.inputs import images_in
from panoomni.io.point_clouds import POINT_SUFFIXES


def _name(path: Path) -> str:
    """A file's name up to its suffixes, and a number without its leading zeros."""
    name = path.stem.casefold().removesuffix(".pcd")
    return name.lstrip("0") or "0" if name.isdecimal() else name


def with_point_clouds(images: Sequence[LabelledImage], folder: Path) -> list[LabelledImage]:
    """Give each image that has no scan the one in `folder` with its name, or with its frame's number."""
    by_name = defaultdict(list)
    for path in images_in(folder, suffixes=POINT_SUFFIXES):
        by_name[_name(path)].append(path)

    def scan(one: LabelledImage) -> Path | None:
        found = by_name[_name(one.image) if one.frame is None else str(one.frame)]
        own = {*one.image.parent.parts, one.image.stem}  # of several sequences, its own shares a folder's name
        shared = [len(own.intersection(path.relative_to(folder).parent.parts)) for path in found]
        if len(best := [path for path, count in zip(found, shared, strict=True) if count == max(shared)]) > 1:
            raise PanoOmniError(
                f"{one.image} may go with {best[0]} or {best[1]}. Name its scan in a column point_cloud."
            )
        return next(iter(best), None)

    named = {one.point_cloud for one in images}
    images = [one if one.point_cloud else replace(one, point_cloud=scan(one)) for one in images]
    if not any(one.point_cloud for one in images):
        raise PanoOmniError(
            f"{folder} holds no {', '.join(POINT_SUFFIXES)} file with the name of an image or the number of a frame. "
            "Check --points, or name each scan in a column point_cloud."
        )
    scans = Counter(one.point_cloud for one in images if one.point_cloud and one.point_cloud not in named)
    if shared := [path for path, count in scans.items() if count > 1]:
        raise PanoOmniError(f"{shared[0]} fits several images. Put each scan in a folder named as its image's is.")
    return images
