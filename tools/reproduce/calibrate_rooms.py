#!/usr/bin/env python
"""Fits the scores of a PanoGSDet to photographs of rooms, and writes the model with them. See docs/panogsdet.md."""

import argparse
import json
import math
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from tqdm import tqdm

from panoomni import Detector, PanoOmniError
from panoomni.cli.main import run_command
from panoomni.geometry.outlines import keep_inside
from panoomni.geometry.regions import box_regions, region_iou, region_share
from panoomni.geometry.structures import Detections
from panoomni.models.model_file import save_model
from panoomni.models.panogsdet.review import Review

ROOMS = json.loads(Path(__file__).with_name("poly_haven_rooms.json").read_bytes())["rooms"]
LEAST_SCORE, RIGHT_IOU, ON_DOUBTFUL, FOLDS, THRESHOLD = 0.1, 0.3, 0.4, 5, 0.4
CLASS_SCALE = 0.3  # a small input needs a large weight, which is penalised, so a rare class's offset stays near 0


def verdicts(found: Detections, classes: tuple[str, ...], objects: list[dict[str, Any]]) -> Tensor:
    """For each box (N,), best first: 1 if it is right, 0 if it is false, and NaN if it lies on a doubtful object."""
    left, top, right, bottom = math.pi * torch.tensor([one["rect"] for one in objects]).reshape(-1, 4).T
    truth = torch.stack([math.pi - left - right, right - left, math.pi / 2 - bottom, math.pi / 2 - top], -1)
    regions, result, free = box_regions(found.boxes), torch.zeros(len(found)), dict(enumerate(objects))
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
    network.review = Review()
    for index, (name, objects) in enumerate(tqdm(ROOMS.items(), unit="room", disable=None)):
        if not (files := [*args.folder.glob(f"{name}.*"), *args.folder.glob(f"{name}_?k.*")]):
            raise PanoOmniError(f"{args.folder} lacks {name}. Download it from Poly Haven, at 1k or 2k.")
        result = detector(files[0], pitch_deg=0, roll_deg=0)
        found, layout = result.found, result.room_layout
        inside = keep_inside(found.boxes, layout)[1] if layout else torch.ones(len(found))
        columns = [verdicts(found, result.classes, objects), torch.full_like(inside, index % FOLDS)]
        columns = torch.stack([*columns, found.scores.logit(), inside], -1)
        rows.append(torch.cat([columns, CLASS_SCALE * F.one_hot(found.labels, len(result.classes))], -1))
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
    network.spec |= {"review": asdict(review), "score_thr": 0.0}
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
