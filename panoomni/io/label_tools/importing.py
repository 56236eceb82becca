"""From a labelling tool's files to the images of a box table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from panoomni.errors import PanoOmniError
from panoomni.io.box_rows import MAX_RANGE_M, MAX_SIZE_M
from panoomni.io.box_table import LabelledImage, SourceFinder
from panoomni.io.label_tools import label_cloud, panoramas
from panoomni.io.label_tools.cuboids import ToolFrame
from panoomni.io.label_tools.files import Files
from panoomni.io.label_tools.manifest import Manifest, find_manifest, tag_of
from panoomni.io.label_tools.recognition import tools_in
from panoomni.io.label_tools.tools import TOOLS, Tool
from panoomni.io.rows import note
from panoomni.io.tables import printable

_NOTABLE_LEAN_DEG = 5.0
_VEHICLES = ("car", "van", "truck", "bus", "bicycle", "motorcycle")
_CORRECTION_SHARE = 0.3  # of its range: the farthest that a box may move and still be known as the same object


@dataclass(frozen=True)
class ImportOptions:
    """What the files may leave open.

    Attributes:
        images: The folder of the panoramas. By default they are the export's own, or those within the project.
        tool: A key of `TOOLS`. By default it is recognised.
        angles: For labelCloud, `degrees` or `radians`.
        exported: What `export_labels` wrote, if the labels came back without its manifest and it is not nearby.
        camera_frame: The point clouds are in the level panorama frame, and not in a LiDAR's.
    """

    images: Path | None = None
    tool: str | None = None
    angles: str | None = None
    exported: Path | None = None
    camera_frame: bool = False


def _tool(files: Files, chosen: str | None) -> Tool:
    titles = [TOOLS[chosen].title] if chosen else tools_in(files)
    if len(titles) > 1:
        raise PanoOmniError(f"{files.path} holds labels of {' and '.join(titles)}. Give the folder of one project.")
    if not titles and {".tar", ".tgz"} & set(files.path.suffixes) and files.path.is_file():
        raise PanoOmniError(f"{files.path} is a tar archive. Unpack it, and give the folder.")
    if not titles:
        raise PanoOmniError(
            f"{files.path} holds no cuboids of {', '.join(tool.title for tool in TOOLS.values())}. Give the project's "
            'folder or zip. From CVAT, export "Sly Point Cloud Format" or "Datumaro 3D".'
        )
    return next(tool for tool in TOOLS.values() if tool.title == titles[0])


def _some(frames: Sequence[ToolFrame]) -> str:
    return printable(", ".join(frame.stem for frame in frames[:3])) + ", ..." * (len(frames) > 3)


def _labelled_frames(files: Files, tool: Tool, angles: str | None) -> list[ToolFrame]:
    frames = list(label_cloud.read(files, angles) if tool.title == label_cloud.TITLE else tool.read(files))
    labelled = [frame for frame in frames if frame.cuboids is not None]
    if not labelled:
        raise PanoOmniError(f"{files.path} holds no label file of {tool.title}. Save the labels in the tool first.")
    if skipped := [frame for frame in frames if frame.cuboids is None]:
        note(f"point clouds with no label file were left out: {_some(skipped)} ({len(skipped)} in all).")
    return labelled


def _upright_boxes(frames: Sequence[ToolFrame], files: Files) -> list[NDArray[np.float64]]:
    upright = [[cuboid.upright() for cuboid in frame.cuboids or ()] for frame in frames]
    leans = [
        (lean_deg, cuboid.name, files.place(frame.file))
        for frame, boxes in zip(frames, upright, strict=True)
        for cuboid, (_, lean_deg) in zip(frame.cuboids or (), boxes, strict=True)
        if lean_deg > _NOTABLE_LEAN_DEG
    ]
    if leans:
        lean_deg, name, place = max(leans)
        note(
            f"boxes that lean by over {_NOTABLE_LEAN_DEG:g} degrees ({len(leans)} in all) were stood upright "
            f"about their centres. The most is {lean_deg:.0f} degrees, for a {name!r} in {printable(place)}."
        )
    arrays = [np.reshape([box for box, _ in boxes], (-1, 7)) for boxes in upright]
    for frame, array in zip(frames, arrays, strict=True):
        if (array[:, 3:6] > MAX_SIZE_M).any() or (np.linalg.norm(array[:, :3], axis=1) > MAX_RANGE_M).any():
            raise PanoOmniError(
                f"{files.place(frame.file)} has a box over {MAX_SIZE_M} m in size or {MAX_RANGE_M} m away. Give "
                "metres, in the frame of the sensor and not of a map."
            )
    return arrays


def _check_fronts(images: Sequence[LabelledImage], tool: Tool) -> None:
    """CVAT and Supervisely differ by a quarter turn in files that look alike, and in CVAT either way can be drawn."""
    pairs = (pair for one in images for pair in zip(one.names, one.boxes, strict=True))
    across = [box[4] > 1.2 * box[3] for name, box in pairs if name.lower() in _VEHICLES]
    if 2 * sum(across) > len(across):
        other = {"CVAT": "supervisely", "Supervisely": "cvat"}.get(tool.title)
        remedy = f"If so, --tool {other} reads the other axis as the front." if other else "Turn them in the tool."
        note(f"Most vehicles are wider than they are long, so their headings may be a quarter turn out. {remedy}")


def _ids_by_place(boxes: NDArray[np.float64], before: LabelledImage) -> list[int | str | None]:
    """The id of the exported box that each box was corrected from. Range is what people correct most."""
    ids: list[int | str | None] = [None] * len(boxes)
    gaps_m = np.linalg.norm(boxes[:, None, :3] - before.boxes[:, :3], axis=-1)
    reach_m = np.maximum(_CORRECTION_SHARE * np.linalg.norm(before.boxes[:, :3], axis=1), before.boxes[:, 3:6].max(1))
    unlike = np.abs(np.log(boxes[:, None, 3:6] / before.boxes[:, 3:6])).mean(-1)
    costs = np.minimum(gaps_m / reach_m + unlike / 2, 1)
    # The root makes one box that has not moved worth more than two that fit roughly.
    for row, column in zip(*linear_sum_assignment(np.sqrt(costs)), strict=True):
        if before.ids and costs[row, column] < 1:
            ids[row] = before.ids[column]
    return ids


def _typed_id(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() and len(text) < 19 else text


def _returned(frame: ToolFrame, boxes: NDArray[np.float64], manifest: Manifest, tool: Tool) -> LabelledImage:
    """An exported frame, with the boxes that came back."""
    if frame.stem not in manifest.images:
        raise PanoOmniError(f"{frame.file} is not among the exported frames. Give it the name that it had.")
    before, cuboids = manifest.images[frame.stem], frame.cuboids or ()
    classes = [manifest.classes.get(one.name, (one.name, False)) for one in cuboids]
    ids = _ids_by_place(boxes, before)
    if tool.keeps_ids:
        ids = [manifest.ids.get(one.id or "", _typed_id(one.id)) for one in cuboids]
    return replace(before, names=[name for name, _ in classes], ignored=[ig for _, ig in classes], boxes=boxes, ids=ids)


def _from_export(frames: Sequence[ToolFrame], files: Files, tool: Tool, options: ImportOptions) -> list[LabelledImage]:
    tags = {tag_of(frame.stem) or "" for frame in frames}
    manifests = {tag: find_manifest(tag, files, options.exported) for tag in tags}
    pairs = zip(frames, _upright_boxes(frames, files), strict=True)
    images = [_returned(frame, boxes, manifests[tag_of(frame.stem) or ""], tool) for frame, boxes in pairs]
    finder, moved = SourceFinder(options.images) if options.images else None, {}
    for path in {one.image for one in images}:
        tails = ("/".join(path.parts[start:]) for start in range(1, len(path.parts)))
        moved[path] = next(filter(None, map(finder.ending_in, tails)), path) if finder else path
        if not moved[path].is_file():
            raise PanoOmniError(f"{path}, which was exported, is no longer there. Give --images with its folder.")
    return [replace(one, image=moved[one.image]) for one in images]


def _ids(frame: ToolFrame, tool: Tool, numbers: dict[str, int]) -> list[int | str | None]:
    """The tool's own ids if people chose them, and otherwise numbers in place of its long keys."""
    keys = [one.id for one in frame.cuboids or ()]
    if tool.keeps_ids:
        return list(map(_typed_id, keys))
    return [numbers.setdefault(key, len(numbers) + 1) if key else None for key in keys]


def _from_elsewhere(
    frames: Sequence[ToolFrame], files: Files, tool: Tool, options: ImportOptions, unpack_to: Path
) -> list[LabelledImage]:
    if options.images:
        found, where = panoramas.in_folder(frames, files, options.images), options.images
    else:
        found, where = panoramas.in_project(frames, files, unpack_to), files.path
    if lacking := [frame for frame, image in zip(frames, found, strict=True) if image is None]:
        problem = f"{where} holds no panorama for {len(lacking)} of the {len(frames)} frames: {_some(lacking)}."
        if len(lacking) == len(frames):
            raise PanoOmniError(f"{problem} Give --images with a folder of panoramas named as the point clouds are.")
        note(f"{problem} They were left out.")
    images, numbers = [], dict[str, int]()
    each = zip(frames, _upright_boxes(frames, files), found, panoramas.point_clouds(frames, files), strict=True)
    for frame, boxes, image, cloud in each:
        names = [one.name for one in frame.cuboids or ()]
        if image is not None:
            ignored = [name == "DontCare" for name in names]
            one = LabelledImage(image, None, names, boxes, ignored, ids=_ids(frame, tool, numbers))
            images.append(replace(one, point_cloud=cloud, in_lidar_frame=not options.camera_frame))
    _check_fronts(images, tool)
    return images


def import_labels(source: Path, options: ImportOptions, unpack_to: Path) -> tuple[str, list[LabelledImage]]:
    """The tool that wrote a file, folder or zip, and its frames. A zip's own panoramas go to below `unpack_to`."""
    with Files(source) as files:
        tool = _tool(files, options.tool)
        frames = _labelled_frames(files, tool, options.angles)
        own = [frame for frame in frames if tag_of(frame.stem)]
        if own and len(own) < len(frames):
            raise PanoOmniError(
                f"{source} holds both frames that panoomni exported and others, whose point clouds are in another "
                "frame. Import each kind from a folder of its own."
            )
        if own:
            images = _from_export(frames, files, tool, options)
        else:
            images = _from_elsewhere(frames, files, tool, options, unpack_to)
    (image, frame), count = Counter((one.image, one.frame) for one in images).most_common(1)[0]
    if count > 1:
        raise PanoOmniError(
            f"{source} holds {count} sets of labels for {image}{'' if frame is None else f', frame {frame}'}. Give "
            "one scene at a time, or put each scene's panoramas in a folder of that scene's name."
        )
    return tool.title, images
