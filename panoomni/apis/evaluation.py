"""Scoring predictions that were read from a file against an info file, with no model and no mmdet3d."""

import os
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from panoomni.data.infos import CAMERA_KEY, IGNORED, Record
from panoomni.errors import PanoOmniError
from panoomni.geometry.structures import Detections, Targets
from panoomni.io.predictions import Predicted
from panoomni.io.reports import Report, describe_data
from panoomni.metrics import indoor
from panoomni.metrics.conventions import doubtful_conventions, wrong_convention
from panoomni.metrics.frames import FrameInfo, make_frame
from panoomni.metrics.matches import MatchResults
from panoomni.metrics.nuscenes import Protocol, score_frames
from panoomni.metrics.scored import ScoredBoxes

_DROPPED = -2
_UPRIGHT = np.cos(np.radians(30))
_CUT_SCORE = 0.25


@dataclass(frozen=True)
class Settings:
    """How predictions are read and scored. docs/evaluate.md describes the flag behind each field.

    Attributes:
        classes: The classes to score.
        protocol: The street metric's settings, or None for the indoor metric at `iou_thrs`.
        frame: A submission's frame, "global" or "panorama", in place of what it says or the info file suggests.
        renames: The info file's class for a name in the predictions. An empty one drops it.
        drop_unknown: Drop the predictions of classes that the info file does not have.
        subset: Score only the frames that both have.
        missing_as_empty: A frame with no entry has no predictions.
        check: Refuse predictions that seem to be in another frame.
    """

    classes: Sequence[str]
    protocol: Protocol | None = None
    iou_thrs: Sequence[float] = (0.25, 0.5)
    frame: str | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    drop_unknown: bool = False
    subset: bool = False
    missing_as_empty: bool = False
    check: bool = True


def _some(names: Iterable[object], most: int = 3) -> str:
    listed = [repr(str(name)) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def _video_frames(records: Sequence[Record], info_file: Path) -> dict[tuple[str, ...], dict[int, list[int]]]:
    """By each end of a video's path, and by a frame's number, the indices of the records that were made of it."""
    by_tail = defaultdict[tuple[str, ...], dict[int, list[int]]](dict)
    for index, video in enumerate(record.get("video", {}) for record in records):
        parts = Path(os.path.realpath(info_file.parent / video["path"])).parts if video else ()
        for start in range(len(parts)):
            by_tail[parts[start:]].setdefault(video["frame"], []).append(index)
    return by_tail


def _pair_frames(
    found: Sequence[Predicted], records: Sequence[Record], images: Sequence[Path], info_file: Path, settings: Settings
) -> dict[int, tuple[Predicted, bool]]:
    """By each record's index, its predictions, and whether they were made on the record's own image."""
    by_token, by_tail = {str(one["token"]): index for index, one in enumerate(records)}, defaultdict(list)
    for index, image in enumerate(images):
        for start in range(len(image.parts)):
            by_tail[image.parts[start:]].append(index)
        by_tail[(image.stem,)].append(index)

    videos = _video_frames(records, info_file)

    def frames_of(one: Predicted) -> dict[int, list[int]] | None:
        parts = one.source.parts if one.source and one.video_frame is not None else ()
        return next((videos[parts[at:]] for at in range(len(parts)) if parts[at:] in videos), None)

    def locate(one: Predicted) -> tuple[int | None, bool]:
        if one.source is None:
            return by_token.get(str(one.token)), False
        # The results may have been made on another machine, so the longest shared end of the path decides.
        parts = one.source.parts
        same = next((by_tail[parts[at:]] for at in range(len(parts)) if parts[at:] in by_tail), None)
        if one.video_frame is not None and not (same := (frames_of(one) or {}).get(one.video_frame)):
            return None, False
        if same:
            if len(same) > 1:
                raise PanoOmniError(
                    f"{one.where} could be for any of the frames {_some(records[at]['token'] for at in same)}, whose "
                    "images have one name. Run `panoomni detect` on the dataset's own images, or add a `token`."
                )
            return same[0], True
        return by_token.get(one.source.name, by_token.get(one.source.stem)), False

    paired, strangers = dict[int, tuple[Predicted, bool]](), []
    for one in found:
        at, own_image = locate(one)
        if at is None:
            if frames_of(one) is None:  # the rest of a video is expected: it is in another split, or was thinned out
                strangers.append(one.source.name if one.source else one.token)
        elif at in paired:
            raise PanoOmniError(
                f"The frame {records[at]['token']!r} is given twice: in {paired[at][0].where} and in {one.where}."
            )
        else:
            paired[at] = one, own_image
    unknown = _some(dict.fromkeys(strangers))
    if not paired and not strangers:
        raise PanoOmniError(
            f"The results have none of the frames of {info_file}, which are {_some(by_token)}. Run `panoomni detect` "
            "with an --every that takes them."
        )
    if not paired:
        theirs = f"the images {_some(one.name for one in images)}, with " if found[0].source else ""
        raise PanoOmniError(
            f"No frame of the results is in {info_file}. The results have {unknown}, and the info file has "
            f"{theirs}the tokens {_some(by_token)}. Check the split, and name each frame by the info file's token."
        )
    if strangers and not settings.subset:
        raise PanoOmniError(
            f"{len(strangers)} of the results' {len(found)} frames are not in {info_file}: {unknown}. "
            "Check the split, or add --subset to score only the frames that both have."
        )
    missing = [one["token"] for index, one in enumerate(records) if index not in paired]
    if missing and not (settings.subset or settings.missing_as_empty):
        raise PanoOmniError(
            f"The results lack {len(missing)} of the {len(records)} frames of {info_file}: {_some(missing)}. Add "
            "--missing-as-empty if nothing was found in them, or --subset to score only the others."
        )
    return paired


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).strip().casefold())


def _label_names(names: Counter[str], categories: Sequence[str], info_file: Path, settings: Settings) -> dict[str, int]:
    """The index into the scored classes of each name in the predictions, or `_DROPPED`."""
    spelt = {_plain(name): name for name in categories}
    renames = {_plain(old): new for old, new in settings.renames.items()}
    for name in (*settings.classes, *filter(None, renames.values())):
        if _plain(name) not in spelt:
            raise PanoOmniError(f"{info_file} has no class {name!r}. Choose from {', '.join(categories)}.")
    given = {name: renames.get(_plain(name), name) for name in names}
    own = {name: new if new in categories else spelt.get(_plain(new)) for name, new in given.items()}
    unknown = [name for name in names if own[name] is None and _plain(name) not in renames]
    if unknown and not settings.drop_unknown:
        raise PanoOmniError(
            f"The results have classes that {info_file} has not: {_some(unknown, 8)}. It has {', '.join(categories)}. "
            "Say what each is with --rename NAME=CLASS, or leave them out with --drop-unknown."
        )
    labels = {name: settings.classes.index(new) if new in settings.classes else _DROPPED for name, new in own.items()}
    if dropped := [name for name in names if labels[name] == _DROPPED]:
        count = sum(names[name] for name in dropped)
        warnings.warn(f"{count} predictions are of classes that are not scored: {_some(dropped, 8)}.", stacklevel=2)
    return labels


def _in_panorama_frame(
    one: Predicted, own_image: bool, record: Record, info_file: Path, asked: str | None
) -> Predicted:
    if own_image:  # `detect` may have levelled the image by its own estimate, and the dataset by its calibration
        pose = np.eye(4)
        for turn in (one.camera_from_level, record.get("video", record["images"][CAMERA_KEY]).get("level_from_camera")):
            pose[:3, :3] = pose[:3, :3] if turn is None else np.array(turn) @ pose[:3, :3]
        return one.moved(pose)
    posed = "global_from_pano" in record
    if (asked or one.frame or ("global" if posed else "panorama")) == "panorama":
        return one
    if not posed:
        raise PanoOmniError(
            f"{one.where} is in the global frame, but {info_file} does not say where its panoramas are in the world. "
            "Give the boxes in the panorama frame: x at the image's centre, y left and z up, from the camera."
        )
    return one.moved(np.linalg.inv(np.array(record["global_from_pano"], float)))


def _ground_truth(record: Record, label_of: Mapping[int, int]) -> tuple[Targets, torch.Tensor]:
    instances = record["instances"]
    boxes = torch.tensor([one["bbox_3d"] for one in instances], dtype=torch.float32).reshape(-1, 7)
    labels = torch.tensor([label_of.get(one["bbox_label_3d"], _DROPPED) for one in instances], dtype=torch.long)
    unlabelled = torch.tensor(record["unlabelled_regions"], dtype=torch.float32).reshape(-1, 4)
    return Targets(boxes[labels >= 0], labels[labels >= 0], unlabelled), boxes[labels == IGNORED]


def _check(scored: ScoredBoxes, placed: Sequence[Predicted], posed: bool, settings: Settings) -> None:
    street = scored.protocol is not None
    reach_m = 2.0 if street else 0.5
    cause = wrong_convention(scored.frames, scored.classes, reach_m)
    if cause and posed:
        other = "panorama" if (settings.frame or placed[0].frame or "global") == "global" else "global"
        cause += f" If they are in the {other} frame, add --frame {other}."
    ups = np.concatenate([one.rotations[:, 2, 2] for one in placed if one.source is None] or [np.ones(1)])
    if not cause and len(ups) and np.mean(ups < _UPRIGHT) > 0.25:
        cause = (
            f"{np.mean(ups < _UPRIGHT):.0%} of the boxes are not upright. `rotation` must be (w, x, y, z), and not "
            "(x, y, z, w), in a frame with z up."
        )
    if cause and settings.check:
        raise PanoOmniError(f"{cause} To score them as they are, add --no-check.")
    for doubt in filter(None, [cause, *doubtful_conventions(scored.frames, reach_m, street)]):
        warnings.warn(doubt, stacklevel=2)
    scores = np.concatenate([frame.scores for frame in scored.frames])
    if not len(scores):
        warnings.warn("The results hold no prediction of a class that is scored.", stacklevel=2)
    elif placed[0].source and scores.min() >= _CUT_SCORE:
        text = f"No score is below {scores.min():.2f}. AP needs weak predictions too: run detect with --score-thr 0.05."
        warnings.warn(text, stacklevel=2)


def score_predictions(
    found: Sequence[Predicted],
    info_file: Path,
    infos: tuple[Mapping[str, Any], Sequence[Record]],
    settings: Settings,
    progress: Callable[[Sequence[Any], str], Iterable[Any]] = lambda items, _: items,
) -> Report:
    """The report that a test of the same boxes would write. `infos` is what `read_infos` gave for `info_file`.

    Predictions that cannot be meant for these frames, classes or axes are refused, and doubts are Python warnings.
    `progress` wraps each named pass over the frames.
    """
    (metainfo, records), classes = infos, list(settings.classes)
    images = [Path(os.path.realpath(info_file.parent / one["images"][CAMERA_KEY]["img_path"])) for one in records]
    paired = _pair_frames(found, records, images, info_file, settings)
    names = Counter(name for one, _ in paired.values() for name in one.names)
    label_of_name = _label_names(names, list(metainfo["categories"]), info_file, settings)
    label_of = {IGNORED: IGNORED} | {metainfo["categories"][name]: label for label, name in enumerate(classes)}

    frames, matched, placed, misread = [], [], [], []
    chosen = [index for index in range(len(records)) if index in paired or not settings.subset]
    for index in progress(chosen, "placing"):
        record, detections = records[index], Detections.none()
        lat_range_deg = tuple(record["images"][CAMERA_KEY]["lat_range_deg"])
        if index in paired:
            placed.append(one := _in_panorama_frame(*paired[index], record, info_file, settings.frame))
            labels = torch.tensor([label_of_name[name] for name in one.names], dtype=torch.long)
            detections = Detections(torch.from_numpy(one.boxes).float(), torch.from_numpy(one.scores), labels)
            detections = detections[labels >= 0]
            spanned_deg = record.get("video", {}).get("lat_range_deg", lat_range_deg)
            if paired[index][1] and one.lat_range_deg and not np.allclose(one.lat_range_deg, spanned_deg, atol=1):
                misread.append((*one.lat_range_deg, *spanned_deg))
        targets, ignored = _ground_truth(record, label_of)
        origin_m = tuple(record.get("ego_origin_m", FrameInfo.ego_origin_m))
        image = str(images[index]), lat_range_deg
        tilt = record["images"][CAMERA_KEY].get("level_from_camera")
        info = FrameInfo(record["token"], record.get("scene_group"), *image, origin_m, tilt)
        frames.append(make_frame(detections, targets, ignored, info))
        if not settings.protocol:
            matched.append(indoor.match_frame(detections, targets, ignored, settings.iou_thrs))
    if misread:
        text = "detect took {} images to span latitudes {:.0f} to {:.0f}. Run it with --lat-range {:g} {:g}."
        warnings.warn(text.format(len(misread), *misread[0]), stacklevel=2)
    scored = ScoredBoxes(classes, frames, settings.protocol, () if settings.protocol else settings.iou_thrs)
    _check(scored, placed, "global_from_pano" in records[0], settings)

    data = {"panoramas": len(frames), **describe_data(metainfo, info_file)}
    if not settings.protocol:
        matches = MatchResults("iou", settings.iou_thrs, classes, matched)
        return Report(indoor.evaluate(matched, classes, settings.iou_thrs), data, None, matches, boxes=scored)
    scores, behind = score_frames(frames, classes, settings.protocol, progress)
    matches, subsets = behind.pop("mAP"), {f"pano/{key}": one for key, one in behind.items()}
    return Report({f"pano/{key}": value for key, value in scores.items()}, data, None, matches, subsets, boxes=scored)
