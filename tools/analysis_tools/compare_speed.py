#!/usr/bin/env python
"""Every comparison of docs/speed.md, side by side on the CPU. Run it on an idle machine; it takes about 15 minutes."""

import argparse
import io
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from panoomni import Detector
from panoomni.cli.allocator import keep_freed_memory
from panoomni.io.capture import Capture
from panoomni.io.photos import Photo, read_photo
from panoomni.io.tables import as_markdown
from panoomni.models.model_file import build_part, load_model, save_model
from panoomni.models.omniact3d import OmniAct3DNetwork
from panoomni.paths import CONFIGS, SAMPLE_PANORAMA
from panoomni.profiling import measure_stages

Rows = Iterator[list[str]]
PANOOMNI = [str(Path(sys.executable).with_name("panoomni"))]
# From a small process, because a child's peak starts at its parent's size.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
STRIP = Capture((-22.5, 22.5), camera_height_m=1.65)


def with_every_module(folder: Path) -> Path:
    """The shipped OmniAct3D with its 3D head, ERGA-Ray and VARC on, at their default sizes and as identities."""
    shipped = load_model("omniact3d")
    spec = shipped.spec | {"detector": shipped.spec["detector"] | {"heads": {}}}
    network = OmniAct3DNetwork(build_part, **spec, erga={"type": "ERGARay"}, varc={"type": "VARC"})
    network.load_state_dict(shipped.state_dict(), strict=False)
    save_model(network, folder / "every_module.safetensors")
    return folder / "every_module.safetensors"


def run(command: Sequence[object]) -> tuple[float, float]:
    """The seconds and the peak megabytes of a process."""
    start_s = time.perf_counter()
    peak_kib = subprocess.check_output([sys.executable, "-c", _PEAK, *map(str, command)])
    return time.perf_counter() - start_s, int(peak_kib) * 1024 / 1e6


def stage_ms(detector: Detector, photo: Photo, runs: int = 5) -> dict[str, float]:
    """The median time of each stage, after one run to warm up."""
    times = []
    for _ in range(runs + 1):
        with measure_stages(time.perf_counter) as totals:
            detector.run(photo)
        times.append(totals)
    return {name: 1000 * float(np.median([one[name] for one in times[1:]])) for name in times[0]}


def street_image(args: argparse.Namespace, folder: Path) -> Path:
    """One rendered street of 4096 x 512."""
    if not (folder / "street").exists():
        run(
            [
                *PANOOMNI,
                "convert",
                "rendered-streets",
                "--frames",
                8,
                1,
                "--meshes",
                args.meshes,
                "--out-dir",
                folder / "street",
            ]
        )
    return sorted((folder / "street/panoramas").rglob("*.*g"))[0]


def streets(args: argparse.Namespace, folder: Path) -> Rows:
    if args.check is None:
        return
    every = [*PANOOMNI, "detect", "--model", str(with_every_module(folder))]
    commands = {
        "The baseline": [sys.executable, str(args.baseline)],
        "detect, as shipped": [*PANOOMNI, "detect"],
        "detect, every module, bfloat16": [*every, "--precision", "bfloat16"],
        "detect, as shipped, float32": [*PANOOMNI, "detect", "--precision", "float32"],
        "detect, every module, float32": every,
    }
    times_s: list[float] = []
    for name, command in commands.items():
        printed = subprocess.check_output([sys.executable, args.check, shlex.join(command)], text=True).splitlines()
        times_s.append(float(printed[-1].split()[0]))
        yield [
            name,
            f"{times_s[-1]:.1f} s; {'; '.join(printed[-3:-1])}",
            f"{times_s[0] / times_s[-1]:.2f} times as fast",
        ]


def modules(args: argparse.Namespace, folder: Path) -> Rows:
    photo = read_photo(street_image(args, folder), STRIP)
    for precision in ("bfloat16", "float32"):
        ms = stage_ms(Detector(with_every_module(folder), "cpu", 0.05, precision), photo)
        added, frozen = ms["ERGA-Ray"] + ms["VARC"], sum(ms.values()) - ms["ERGA-Ray"] - ms["VARC"] - ms["AGHE"]
        yield [
            f"ERGA-Ray and VARC, {precision}",
            f"{added:.0f} ms on the detector's {frozen:.0f}",
            f"{added / frozen:.1%}",
        ]
    ms = stage_ms(Detector("panogsdet", "cpu"), read_photo(SAMPLE_PANORAMA), 9)
    depth, rest = ms["depth network"], sum(ms.values()) - ms["depth network"]
    yield ["PanoGSDet after its depth network", f"{rest:.0f} ms after {depth:.0f}", f"{rest / depth:.2f} of its time"]


def convolution(args: argparse.Namespace, folder: Path) -> Rows:
    from benchmark_gaussians import report_convolution

    with redirect_stdout(io.StringIO()):
        times_s = report_convolution(torch.device("cpu"))
    for name, taken_s in times_s.items():
        yield [
            f"Convolution, {name}",
            f"{1000 * taken_s:.0f} ms",
            f"{times_s['spconv, 1 thread'] / taken_s:.2f} times as fast",
        ]


def cache(args: argparse.Namespace, folder: Path) -> Rows:
    street_image(args, folder)
    options = ["model.from_labels=False", f"train_dataloader.dataset.data_root={folder / 'street'}"]
    options += ["train_cfg.max_epochs=2", "default_hooks.logger.interval=1", "log_processor.window_size=1"]
    epochs_s: dict[bool, dict[str, float]] = {}
    for cached in (False, True):
        own = (
            [f"model.cache.directory={folder / 'features'}"]
            if cached
            else ["model.cache=None", "model.proposal_cache=None", "train_cfg.max_epochs=1"]
        )
        command = [*PANOOMNI, "train", CONFIGS / "omniact3d/streets.py", "--work-dir", folder / f"run-{cached}"]
        run([*command, "--cfg-options", *options, *own])
        epochs_s[cached] = {}
        for log in (folder / f"run-{cached}").glob("*/*/*.log"):
            steps = re.findall(r"Epoch\(train\) +\[(\d+)\].* time: (\S+)", log.read_text(encoding="utf-8"))
            epochs_s[cached][log.parts[-3]] = sum(float(time_s) for epoch, time_s in steps if epoch == steps[-1][0])
    for name in ("detector", "erga", "varc", "aghe"):
        slow_s, quick_s = epochs_s[False][name], epochs_s[True][name]
        yield [
            f"An epoch of {name}, cached",
            f"{quick_s:.2f} s against {slow_s:.1f}",
            f"{slow_s / quick_s:.1f} times as fast",
        ]


def scaling(args: argparse.Namespace, folder: Path) -> Rows:
    detect, street = (
        [*PANOOMNI, "detect", "--out-dir", folder / "out"],
        np.array(Image.open(street_image(args, folder))),
    )
    measured = {}
    for count in (1, 10, 100):
        (images := folder / str(count)).mkdir()
        for index in range(count):
            Image.fromarray(np.roll(street, 37 * index, 1)).save(images / f"{index}.jpg", quality=92)
        measured[count] = run([*detect, images, "--lat-range", -22.5, 22.5])
    each_s = [(measured[count][0] - measured[1][0]) / (count - 1) for count in (10, 100)]
    yield [
        "100 panoramas against 10, each further one",
        f"{each_s[1]:.2f} s against {each_s[0]:.2f}",
        f"{each_s[1] / each_s[0]:.2f}",
    ]
    yield [
        "Their peak memory",
        f"{measured[100][1]:.0f} MB against {measured[10][1]:.0f}",
        f"{measured[100][1] / measured[10][1]:.2f}",
    ]
    for suffix in ("jpg", "png"):
        for width in (4096, 12288):
            Image.open(SAMPLE_PANORAMA).resize((width, width // 2)).save(folder / f"room.{suffix}", compress_level=1)
            measured[width] = run([*detect, folder / f"room.{suffix}"])
        (small_s, small_mb), (large_s, large_mb) = measured[4096], measured[12288]
        figures = f"{large_mb:.0f} MB against {small_mb:.0f}; {large_s:.1f} s against {small_s:.1f}"
        yield [f"Peak memory, a 12K {suffix} against a 4K one", figures, f"{large_mb / small_mb:.2f}"]


def main() -> None:
    works: dict[str, Callable[[argparse.Namespace, Path], Rows]] = {
        work.__name__: work for work in (scaling, streets, cache, modules, convolution)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=list(works), default=list(works))
    add(
        "--check", type=Path, help="a script that runs a command on street panoramas, and prints its scores and seconds"
    )
    add("--baseline", type=Path, help="the script that it runs first; without these two, the streets are left out")
    add("--meshes", default="built-in", help="of the rendered streets (default: %(default)s)")
    args = parser.parse_args()
    if (args.check is None) != (args.baseline is None):
        parser.error("--check and --baseline go together")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    keep_freed_memory()
    rows = [["Work", "Measured", "Ratio"]]
    with tempfile.TemporaryDirectory() as folder:
        for name in args.only:
            for row in works[name](args, Path(folder)):
                rows.append(row)
                print(": ".join(row), file=sys.stderr, flush=True)
    print(as_markdown(rows))


if __name__ == "__main__":
    main()
