"""The user's own photos and videos, and their labels. docs/labels.md describes both."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from pathlib import Path

from panoomni.data.box_origin import Boxes, shown_origin
from panoomni.data.converters import lidar_check
from panoomni.data.converters.body_mask import BodyMask, mask_metainfo
from panoomni.data.converters.driver import Target, convert_splits
from panoomni.data.converters.photo_job import FrameJob, PhotoJob
from panoomni.data.infos import IGNORED, RENDERED_MARK
from panoomni.errors import PanoOmniError
from panoomni.io import label_tools
from panoomni.io.box_table import LabelledImage
from panoomni.io.capture import Capture
from panoomni.io.extrinsics import Extrinsics, read_extrinsics
from panoomni.io.frame_reader import FrameReader
from panoomni.io.inputs import images_in
from panoomni.io.label_files import Labels, read_labels
from panoomni.io.rig_presets import RIG_PRESETS
from panoomni.io.rows import note
from panoomni.io.scans import with_point_clouds

VAL_SHARE = 0.2
_FLAGS = {"lat_range_deg": "--lat-range", "hfov_deg": "--hfov", "projection": "--projection", "stereo": "--stereo"}


@dataclass(frozen=True)
class Lidar:
    """The files of a LiDAR whose frame the boxes are in. `read_extrinsics` describes the first three."""

    extrinsics: Path | None = None
    extrinsics_direction: str | None = None
    camera_axes: str | None = None
    points: Path | None = None

    def calibration(self) -> Extrinsics | None:
        """What `extrinsics` holds."""
        if self.extrinsics is None and (self.extrinsics_direction or self.camera_axes):
            raise PanoOmniError("--extrinsics-direction and --camera-axes describe --extrinsics. Give that too.")
        path = self.extrinsics
        return read_extrinsics(path, self.extrinsics_direction, self.camera_axes) if path else None


def _check_origin(frames: Iterable[tuple[Boxes, float | None]], labels: Path) -> None:
    causes = {
        "bottom": "z_m seems to be each box's bottom and not its centre, since that is what lies on the ground. If so, "
        "give --box-origin bottom. If not, check the camera's height",
        "under the ground": "most boxes lie under the ground. Check the camera's height, and that z_m is in metres, "
        "upwards from the camera",
        "from the ground": "most boxes stand at z_m = 0, so z_m seems to be measured from the ground. Measure it from "
        "the camera, by subtracting the camera's height",
    }
    if (shown := shown_origin(frames)) is None:
        note(
            f"{labels}: z_m is taken as the centre, unchecked. A check needs the camera's height and tall, near boxes."
        )
    elif shown != "middle":
        raise PanoOmniError(f"{labels}: {causes[shown]}. If the boxes are right as they are, give --box-origin middle.")


def _find_table(root: Path) -> Path:
    tables = sorted(path for path in root.glob("*") if path.name.lower() in ("boxes.csv", "boxes.tsv", "boxes.json"))
    if len(tables) != 1:
        found = " and ".join(path.name for path in tables) or "no boxes.csv or boxes.json"
        raise PanoOmniError(f"{root} holds {found}. Name the table with --labels; docs/labels.md describes it.")
    return tables[0]


def _read(root: Path | None, labels: Path | None, not_inputs: Sequence[Path]) -> tuple[Path, Labels]:
    """The file of labels, and what it holds."""
    if (given := labels or root) is None:
        raise PanoOmniError("Give --labels, or --root-path with a folder that holds boxes.csv. See docs/labels.md.")
    try:
        path = _find_table(given) if given.is_dir() else given
        found = read_labels(path, root, not_inputs)
        if all(all(one.ignored) for one in found.images):
            raise PanoOmniError(f"{path} holds no box. Add a row for each object; docs/labels.md describes them.")
    except PanoOmniError as error:
        if tool := label_tools.recognise(given):
            command = shlex.join(["panoomni", "labels", "import", str(given)])
            raise PanoOmniError(f"{given} holds labels from {tool}. Make a table of them first: {command}") from error
        raise
    return path, found


def _thinned(images: Sequence[LabelledImage], every: int) -> list[LabelledImage]:
    """Every photo, and one in `every` of each video's listed frames."""
    kept, counts = [], Counter[Path]()
    for one in images:
        if counts[one.image] % every == 0:
            kept.append(one)
        counts[one.image] += 1
    return kept


def _with_splits(images: Sequence[LabelledImage], split: str | None) -> list[LabelledImage]:
    """Hold out the last part of each video and of the photos. Random ones would be like their neighbours."""
    if split or any(one.split for one in images):  # `detect`'s empty frames have no row
        return [replace(one, split=one.split or split or "train") for one in images]
    sequences, held_out = defaultdict(list), set()
    for one in images:
        sequences[None if one.frame is None else one.image].append(one)
    for video, members in sequences.items():
        count = max(round(VAL_SHARE * len(members)), 1) if len(members) > 1 else 0
        held_out.update(members[len(members) - count :])
        what = "images by name" if video is None else f"frames of {video.name}"
        start = f", from frame {members[-count].frame}," if video and count else ""
        print(f"No split is given, so the last {count} of {len(members)} {what}{start} are the validation set.")
    return [replace(one, split="val" if one in held_out else "train") for one in images]


def _with_captures(images: Sequence[LabelledImage], flags: Capture, rig: str | None) -> list[LabelledImage]:
    """Fill in what an image's own rows or record leave open from the flags, and what those leave open from the rig."""
    filled, overruled = [], set()
    for one in images:
        own = {key.name: value for key in fields(Capture) if (value := getattr(one.capture, key.name)) is not None}
        overruled |= {
            flag for key, flag in _FLAGS.items() if getattr(flags, key) not in (None, own.get(key)) and key in own
        }
        capture = replace(flags, **own)
        filled.append(replace(one, capture=RIG_PRESETS[rig].under(capture) if rig else capture))
    for flag in sorted(overruled):
        note(f"{flag} is not used for the images whose labels give their own, since their boxes depend on it.")
    return filled


def _from_lidar(one: LabelledImage, extrinsics: Extrinsics, labels: Path) -> LabelledImage:
    if not one.in_lidar_frame and (one.capture.pitch_deg, one.capture.roll_deg) != (None, None):
        raise PanoOmniError(
            f"{labels} gives the tilt of {one.image.name}, so its boxes are already in the level panorama's frame. "
            "Leave out --extrinsics, or delete pitch_deg and roll_deg if the boxes are in the LiDAR's."
        )
    capture = replace(one.capture, pitch_deg=extrinsics.pitch_deg, roll_deg=extrinsics.roll_deg)
    return replace(one, boxes=extrinsics.level_boxes(one.boxes), capture=capture, in_lidar_frame=False)


def _job(
    one: LabelledImage, root: Path, classes: Sequence[str], body: BodyMask | None, reader: FrameReader
) -> PhotoJob:
    indices = [IGNORED if skip else classes.index(name) for name, skip in zip(one.names, one.ignored, strict=True)]
    token, rest = Path(os.path.relpath(one.image, root)).as_posix(), (one.image, one.capture, one.boxes, indices, body)
    if one.frame is None:
        return PhotoJob(token, *rest)
    return FrameJob(f"{token}/{one.frame:06d}", *rest, frame=one.frame, reader=reader)


def _in_panorama_frame(
    found: Labels, path: Path, box_origin: str | None, extrinsics: Extrinsics | None
) -> list[LabelledImage]:
    """The images, with classes in lower case and boxes by their centre in the level panorama frame."""
    if found.kind != "boxes" and (extrinsics or box_origin == "bottom"):
        flag = "--extrinsics" if extrinsics else "--box-origin"
        raise PanoOmniError(f"{path} goes with `panoomni detect`'s results, which fix its frame. Leave out {flag}.")
    images = [replace(one, names=[name.lower() for name in one.names]) for one in found.images]
    if box_origin == "bottom":
        images = [replace(one, boxes=one.boxes + one.boxes[:, 5:6] * [0, 0, 0.5, 0, 0, 0, 0]) for one in images]
    is_marked = any(one.in_lidar_frame for one in images)
    if extrinsics is None and is_marked:
        raise PanoOmniError(
            f"{path} says that its boxes are in a LiDAR's frame. Give the calibration with --extrinsics."
        )
    if extrinsics is None:
        return images
    print(extrinsics)
    return [_from_lidar(one, extrinsics, path) if one.in_lidar_frame or not is_marked else one for one in images]


def convert(
    target: Target,
    root: Path | None = None,
    labels: Path | None = None,
    lat_range: Sequence[float] | None = None,
    camera_height: float | None = None,
    box_origin: str | None = None,
    projection: str | None = None,
    stereo: str | None = None,
    hfov: float | None = None,
    mask: Path | None = None,
    rig: str | None = None,
    every: int = 1,
    split: str | None = None,
    **lidar_files: Path | str | None,
) -> None:
    """Convert the photos and frames that the file `labels` lists. By default it is the table in `root`.

    `camera_height`, in metres, is for those that give none. `box_origin` says whether z is a box's "middle" or its
    "bottom". Without it, z is the centre, and boxes that show otherwise are refused. One in `every` of a video's
    frames is taken, and `rig` names a preset. `split` is for images that give none. `Capture` and `Lidar` describe
    the rest.
    """
    lidar, body = Lidar(**lidar_files), BodyMask.of(mask) if mask else None  # type: ignore[arg-type]
    flags = Capture(lat_range and tuple(lat_range), hfov, None, None, camera_height, None, projection, stereo)
    not_inputs = [target.folder / "levelled", target.folder / lidar_check.FOLDER, *filter(None, [mask])]
    extrinsics, (path, found) = lidar.calibration(), _read(root, labels, not_inputs)
    images = _with_captures(_thinned(_in_panorama_frame(found, path, box_origin, extrinsics), every), flags, rig)
    if body:  # a mask of one's own outranks the rig's
        images = [replace(one, capture=replace(one.capture, mask_below_deg=None)) for one in images]
    if lidar.points:
        images = with_point_clouds(images, lidar.points)
    counts = Counter(name for one in images for name, skip in zip(one.names, one.ignored, strict=True) if not skip)
    if not (classes := sorted(counts)):
        raise PanoOmniError(f"No box of {path} is left in one frame in {every}. Give a smaller --every.")
    if box_origin is None and found.kind == "boxes":
        _check_origin(((one.boxes, one.capture.camera_height_m) for one in images), path)
    images, sources = _with_splits(images, split), {one.image for one in images}
    skipped = [
        f"{image} is in no row of {path.name}. To use it as a frame with no objects, give it a row."
        for image in (images_in(root, *not_inputs) if root and found.kind == "boxes" else ())
        if image.parent.resolve() / image.name not in sources
    ]
    print("Classes: " + ", ".join(f"{name} ({counts[name]})" for name in classes))
    folder = root.resolve() if root else Path(os.path.commonpath([source.parent for source in sources]))
    rendered = any((one / RENDERED_MARK).exists() for one in (folder, *folder.parents))
    with closing(FrameReader()) as reader:
        splits, scans = defaultdict(list), []
        for one in images:
            splits[str(one.split)].append(job := _job(one, folder, classes, body, reader))
            scans += [(job, one.point_cloud)] if one.point_cloud else []
        if scans:
            lidar_check.check_scans(scans, extrinsics, target.folder)
        elif extrinsics:
            note("the calibration is unchecked. Give --points, and some scans are drawn on their panoramas.")
        # Each worker would decode the whole video for its share of the frames.
        target = replace(target, workers=1) if any(one.frame is not None for one in images) else target
        about = {"rendered": rendered, "skipped": [*found.left_out, *skipped], **mask_metainfo(body)}
        convert_splits(target, "custom", classes, splits, order=_place_in_source, **about)


def _place_in_source(job: PhotoJob) -> tuple[Path, int]:
    return job.path, job.frame if isinstance(job, FrameJob) else 0
