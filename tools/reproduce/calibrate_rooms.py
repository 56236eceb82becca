#!/usr/bin/env python
"""Fits a PanoGSDet's scale and scores to photographs of rooms, and writes it anew. See docs/panogsdet.md."""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from tqdm import tqdm

from panoomni import Detector, PanoOmniError
from panoomni.apis.inference import Result
from panoomni.cli.main import run_command
from panoomni.data.nyu40 import NYU40_IDS
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.outlines import keep_inside
from panoomni.geometry.regions import box_regions, region_iou, region_share, regions_contain
from panoomni.geometry.structures import Detections
from panoomni.models.model_file import save_model
from panoomni.models.panogsdet.review import Review

ROOMS = json.loads(Path(__file__).with_name("poly_haven_rooms.json").read_bytes())["rooms"]
LEAST_SCORE, RIGHT_IOU, ON_DOUBTFUL, FOLDS, THRESHOLD = 0.1, 0.3, 0.4, 5, 0.4
TABLE_M, LOW_TABLE_M = 0.74, 0.55  # the usual height of a table or desk, and the most of a coffee table
CLASS_SCALE = 0.3  # a small input needs a large weight, which is penalised, so a rare class's offset stays near 0


def labelled_regions(objects: list[dict[str, Any]]) -> Tensor:
    """Their regions (N, 4) in radians."""
    left, top, right, bottom = math.pi * torch.tensor([one["rect"] for one in objects]).reshape(-1, 4).T
    return torch.stack([math.pi - left - right, right - left, math.pi / 2 - bottom, math.pi / 2 - top], -1)


def results(detector: Detector, folder: Path) -> Iterator[tuple[Result, list[dict[str, Any]]]]:
    """What the detector finds in each room, with its labels."""
    for name, objects in tqdm(ROOMS.items(), unit="room", disable=None):
        if not (files := [*folder.glob(f"{name}.*"), *folder.glob(f"{name}_?k.*")]):
            raise PanoOmniError(f"{folder} lacks {name}. Download it from Poly Haven, at 1k or 2k.")
        yield detector(files[0], pitch_deg=0, roll_deg=0), objects


def table_heights_m(result: Result, objects: list[dict[str, Any]]) -> Iterator[float]:
    """How far above the floor the range map puts the top of each labelled table and desk."""
    room = result.room
    assert room is not None and room.nyu40 is not None and room.camera_height_m is not None
    lon, lat = ERPCamera().pixel_angles(*room.sphere_range_m.shape)
    heights_m = room.sphere_range_m.cpu() * lat.sin() + room.camera_height_m
    shown = (room.nyu40[NYU40_IDS["table"]] + room.nyu40[NYU40_IDS["desk"]]).cpu() > 0.5
    tables = labelled_regions([one for one in objects if one["required"] and one["names"][0] in ("table", "desk")])
    for within in regions_contain(tables, lon, lat).unbind(-1):
        if (shown & within).sum() >= 20:
            yield float(heights_m[shown & within].quantile(0.8))


def verdicts(found: Detections, classes: tuple[str, ...], objects: list[dict[str, Any]]) -> Tensor:
    """For each box (N,), best first: 1 if it is right, 0 if it is false, and NaN if it lies on a doubtful object."""
    truth, regions = labelled_regions(objects), box_regions(found.boxes)
    result, free = torch.zeros(len(found)), dict(enumerate(objects))
    overlaps, shares = region_iou(regions, truth), region_share(regions, truth).maximum(region_share(truth, regions).T)
    for row, label in enumerate(found.labels.tolist()):
        named = [at for at, one in free.items() if classes[label] in one["names"]]
        single = [at for at in named if overlaps[row, at] >= RIGHT_IOU and "group" not in free[at]]
        if single:
            result[row] = 1 if free.pop(max(single, key=overlaps[row].__getitem__))["required"] else math.nan
        elif any(shares[row, at] >= ON_DOUBTFUL and not free[at]["required"] for at in named):
            result[row] = math.nan
    return result


def fit(inputs: Tensor, right: Tensor) -> LogisticRegression:
    """Logistic regression of verdicts (N,) on inputs (N, C)."""
    return LogisticRegression(C=3).fit(inputs, right)


def report(scores: Tensor, right: Tensor) -> None:
    """Print the F1 and the reliability of held-out scores (N,) with their verdicts (N,)."""
    wanted, shown = sum(one["required"] for objects in ROOMS.values() for one in objects), right[scores >= THRESHOLD]
    print(
        f"Held out, at a score of {THRESHOLD}: precision {shown.mean():.3f}, recall {shown.sum() / wanted:.3f}, ",
        end="",
    )
    print(f"F1 {2 * shown.sum() / (wanted + len(shown)):.3f}")
    for low in (0.2, 0.4, 0.6, 0.8):
        within = (scores >= low) & (scores < low + 0.2)
        print(f"Of {within.sum()} boxes that score {scores[within].mean():.2f}, {right[within].mean():.2f} are right.")


def calibrate(args: argparse.Namespace) -> int:
    detector, rows = Detector(args.in_file, score_thr=LEAST_SCORE, precision=args.precision), []
    network = detector.network
    network.review, network.range_scale = Review(), 1.0
    heights_m = [one for room in results(detector, args.folder) for one in table_heights_m(*room) if one > LOW_TABLE_M]
    network.range_scale = round(TABLE_M / median(heights_m), 2)
    print(f"{len(heights_m)} tables come out {median(heights_m):.2f} m high, so range_scale = {network.range_scale}")
    for index, (result, objects) in enumerate(results(detector, args.folder)):
        found, layout = result.found, result.room_layout
        inside = keep_inside(found.boxes, layout)[1] if layout else torch.ones(len(found))
        columns = [verdicts(found, result.classes, objects), torch.full_like(inside, index % FOLDS)]
        classes = CLASS_SCALE * F.one_hot(found.labels, len(result.classes))
        rows.append(torch.column_stack([*columns, found.scores.logit(), inside, classes]))
    table = torch.cat(rows)
    table = table[~table[:, 0].isnan()]
    right, folds, inputs, scores = table[:, 0], table[:, 1], table[:, 2:], torch.zeros(len(table))
    for held_out in (folds == fold for fold in range(FOLDS)):
        model = fit(inputs[~held_out], right[~held_out])
        scores[held_out] = torch.from_numpy(model.predict_proba(inputs[held_out])[:, 1]).float()
    report(scores, right)
    model = fit(inputs, right)
    slope, inside_weight, *offsets = model.coef_[0].tolist()
    offsets = {name: round(CLASS_SCALE * one, 2) for name, one in zip(network.classes, offsets, strict=True)}
    review = Review(round(slope, 2), round(float(model.intercept_[0]), 2), round(inside_weight, 2), offsets)
    network.spec |= {"review": asdict(review), "score_thr": 0.0, "range_scale": network.range_scale}
    print(f"model.test_cfg.review = {network.spec['review']}")
    save_model(network.half(), args.out_file)
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("in_file")
    parser.add_argument("out_file", help="it is stored at half precision")
    parser.add_argument("folder", type=Path, help="of the panoramas that poly_haven_rooms.json names")
    parser.add_argument("--precision", choices=["float32", "bfloat16"])
    parser.set_defaults(run=calibrate)
    sys.exit(run_command(parser.parse_args()))
