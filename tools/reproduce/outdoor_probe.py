#!/usr/bin/env python
"""Fits the linear probe with which `detect` tells a room from the outdoors. docs/detect.md has more."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor
from tqdm import tqdm

from panoomni.data.converters.render_job import KINDS
from panoomni.data.render.frames import render_frame
from panoomni.data.render.library import DEBIAN_LIBRARIES, load_library
from panoomni.data.render.rigs import Rig
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sampling import resize
from panoomni.geometry.structures import Panorama
from panoomni.io.images import read_rgb
from panoomni.models.outdoors import PROBE_FILE, scene_features

SIZE_PX = (320, 640)
RENDERED_SCENES, RENDERED_VARIANTS, PHOTO_VARIANTS, FOLDS = 30, 4, 12, 10
WEIGHT_DECAY = 1e-3


def variants(rgb: np.ndarray, count: int, rng: np.random.Generator) -> Iterator[Panorama]:
    """A whole sphere (H, W, 3) as it is, and then as other cameras would show it."""
    sphere = resize(torch.tensor(rgb).permute(2, 0, 1) / 255, *SIZE_PX)
    lon_deg, lat_deg = (angles.rad2deg() for angles in ERPCamera().pixel_angles(*SIZE_PX))
    for index in range(count):
        image = sphere
        if index:
            image = (image.flip(2) if rng.random() < 0.5 else image).roll(int(rng.integers(SIZE_PX[1])), 2)
            gains = torch.tensor(rng.normal(0, 0.2) + rng.normal(0, 0.06, (3, 1, 1))).exp().float()
            image = (gains * image ** float(np.exp(rng.normal(0, 0.25)))).clamp(2 / 255, 1)
        if index % 4 == 1:  # a strip from a rig of cameras, which may have gaps
            seen = (lat_deg > -rng.uniform(12, 25)) & (lat_deg < rng.uniform(12, 25))
            image = image * (seen & ((lon_deg + 180) % 90 < rng.uniform(70, 110)))
        elif index % 4 == 2:
            image = image * ((lat_deg > -rng.uniform(25, 90)) & (lat_deg < rng.uniform(10, 70)))
        elif index % 4 == 3:  # part of the circle, which may show little but a window
            image = image * ((lon_deg.abs() < rng.uniform(45, 130)) & (lat_deg.abs() < rng.uniform(25, 90)))
        yield Panorama((255 * image).round().byte(), ERPCamera())


def scenes(args: argparse.Namespace) -> Iterator[tuple[np.ndarray, bool, int]]:
    """Each scene's image, whether it is outdoors, and how many variants it gets."""
    for outdoors, paths in enumerate((args.indoor, args.outdoor)):
        yield from ((read_rgb(path), bool(outdoors), PHOTO_VARIANTS) for path in paths)
    for outdoors, kind in enumerate((KINDS["rooms"], KINDS["streets"])):
        library, rig = load_library(args.meshes, kind.roles, 1)[0], Rig((-90, 90), SIZE_PX, (0.8, 2.0))
        for index in range(RENDERED_SCENES):
            yield render_frame(kind.build, kind.classes, library, rig, index).rgb, bool(outdoors), RENDERED_VARIANTS


def fit(features: Tensor, outdoors: Tensor) -> Tensor:
    """Logistic regression on directions of features (N, C). Returns the weights and then the bias (C + 1,)."""
    inputs, weights = F.pad(features, (0, 1), value=1), torch.zeros(features.shape[1] + 1).requires_grad_()
    optimiser = torch.optim.LBFGS([weights], max_iter=500, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        error = F.binary_cross_entropy_with_logits(inputs @ weights, outdoors.float())
        error = error + WEIGHT_DECAY / 2 * weights[:-1].square().sum()
        error.backward()
        return error

    optimiser.step(loss)
    return weights.detach()


def checked_probe(rows: Sequence[tuple[Tensor, bool, int]]) -> dict[str, Tensor]:
    """The probe (C + 1,) and its highest logit on a held-out room, from each image's features, truth and scene."""
    features, outdoors, scene = (torch.stack(list(map(torch.as_tensor, column))) for column in zip(*rows, strict=True))
    logits = torch.zeros(len(features))
    for fold in range(FOLDS):
        held_out = scene % FOLDS == fold
        probe = fit(features[~held_out], outdoors[~held_out])
        logits[held_out] = features[held_out] @ probe[:-1] + probe[-1]
    highest = logits[~outdoors].max()
    print(f"Held out, {(logits[~outdoors] < 0).sum()} of {(~outdoors).sum()} indoor images are taken for rooms.")
    print(f"Of {outdoors.sum()} outdoor ones, {(logits[outdoors] < 0).sum()} are.")
    print(f"{(logits[outdoors] > highest).sum()} of those score above every indoor one.")
    return {"probe": fit(features, outdoors), "highest_indoors": highest}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--indoor", type=Path, nargs="+", required=True, help="photographs of whole spheres")
    parser.add_argument("--outdoor", type=Path, nargs="+", required=True, help="likewise")
    parser.add_argument("--meshes", type=Path, default=DEBIAN_LIBRARIES, help="for the rendered scenes")
    parser.add_argument("--out", type=Path, default=PROBE_FILE)
    args = parser.parse_args()
    rng, rows = np.random.default_rng(0), []
    for index, (rgb, is_outdoors, count) in enumerate(tqdm(scenes(args), unit="scene", disable=None)):
        rows += [(scene_features(one), is_outdoors, index) for one in variants(rgb, count, rng)]
    save_file(checked_probe(rows), args.out)


if __name__ == "__main__":
    main()
