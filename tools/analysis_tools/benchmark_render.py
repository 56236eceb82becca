#!/usr/bin/env python
"""Time the renderer on one core: laying out, tracing, labelling and saving 1024 x 512 rooms."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meshes", type=Path, help="a folder of meshes (default: Debian's sweethome3d-furniture)")
    parser.add_argument("--rooms", type=int, default=40)
    args = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # before any library counts the cores

    from panoomni.data.converters.jobs import Store
    from panoomni.data.converters.render_job import KINDS, RenderJob
    from panoomni.data.render.library import DEBIAN_LIBRARIES, load_library
    from panoomni.data.render.rigs import RIGS

    library, _ = load_library(args.meshes or DEBIAN_LIBRARIES, KINDS["rooms"].roles, workers=1)
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for index in range(args.rooms):
            start = time.perf_counter()
            RenderJob(KINDS["rooms"], library, RIGS["structured3d"], 0, "train", index).run(Store(Path(folder)))
            seconds.append(time.perf_counter() - start)
    print(f"{len(seconds)} rooms: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
