#!/usr/bin/env python
"""Measures the ranges by which the frozen networks run in int8, and writes panoomni/assets/int8.safetensors.

The shipped file is from the Poly Haven panoramas that are named below, and from three rendered streets.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest import mock

from safetensors.numpy import save_file
from torch import Tensor

from panoomni import Detector, PanoOmniError
from panoomni.cli.main import run_command
from panoomni.models.frozen.graph import RANGES_FILE, Graph
from panoomni.models.frozen.pretrained import DEFAULT_DETECTOR_2D
from panoomni.models.frozen.quantisation import measure_ranges

OUTDOORS = ("braustuble_alley", "canary_wharf", "pedestrian_overpass", "little_paris_eiffel_tower")
ROOMS = ("aft_lounge", "brown_photostudio_02", "comfy_cafe", "en_suite", "lythwood_room", "pine_attic", "reading_room")
MOST_IMAGES = 40


def calibrate(args: argparse.Namespace) -> int:
    photos = {}
    for name in (*OUTDOORS, *ROOMS):
        if not (files := [*args.folder.rglob(f"{name}.*"), *args.folder.rglob(f"{name}_?k.*")]):
            raise PanoOmniError(f"{args.folder} lacks {name}. Download it from Poly Haven, at 1k or 2k.")
        photos[name] = files[0]
    shown, run = defaultdict(list), Graph.__call__

    def record(graph: Graph, values: Tensor) -> Any:
        if values.is_floating_point():
            shown[graph].append(values.numpy())
        return run(graph, values)

    with mock.patch.object(Graph, "__call__", record):
        detector, prompted = Detector(precision="bfloat16"), Detector(precision="bfloat16", classes="pillow, plant")
        for street in args.streets:
            detector(street, lat_range_deg=(-22.5, 22.5))
        for photo in photos.values():
            detector(photo)
        for name in (OUTDOORS[0], *ROOMS[::2]):
            prompted(photos[name])
    ranges: dict[str, Any] = {}
    # Two graphs of one network share their first layers, which then take the ranges of the one that saw more.
    for graph, images in sorted(shown.items(), key=lambda pair: sum(map(len, pair[1]))):
        samples = images[:: len(images) // MOST_IMAGES + 1]
        # In int8, DETR's transformer would double the error of its boxes, and save little.
        ranges |= measure_ranges(graph.trace(), samples, convolutions_only=graph.title.startswith(DEFAULT_DETECTOR_2D))
    save_file(ranges, RANGES_FILE)
    print(f"{len(ranges)} layers of {', '.join(graph.title for graph in shown)}")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of Poly Haven's panoramas")
    parser.add_argument("streets", nargs="+", type=Path, help="panoramas from `rendered-streets`")
    parser.set_defaults(run=calibrate)
    sys.exit(run_command(parser.parse_args()))
