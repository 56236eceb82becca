#!/usr/bin/env python
"""The CPU time of every feature but `detect`, on a small input and on one ten times as large.

Images are tiny and records are made up, since the count is what matters. Start-up is not timed. A ratio near 10 is
steady growth, and one far above it is a fault.
"""

import argparse
import io
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from panoomni import Detector
from panoomni.cli.allocator import collect_less_often
from panoomni.cli.main import main as panoomni
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.pose import Pose
from panoomni.geometry.structures import Detections
from panoomni.io.map_table import write_map_table
from panoomni.io.maps import MapObject, ObjectMap, Stop
from panoomni.io.object_table import write_object_table
from panoomni.io.results import Objects, json_line
from panoomni.io.tables import as_markdown
from panoomni.io.video import write_video
from panoomni.paths import CONFIGS, SAMPLE_PANORAMA
from panoomni.viz.glb import write_map_glb
from panoomni.viz.plan import draw_plan
from panoomni.viz.viewer import Viewer

Works = Iterator[tuple[str, Callable[[], object]]]
SIZES_M = {"car": (4.4, 1.8, 1.5), "pedestrian": (0.7, 0.6, 1.7), "truck": (8.0, 2.5, 3.0)}
MAP = Path("out/maps/drive.mp4")


def command(words: str, *more: object) -> Callable[[], None]:
    def run() -> None:
        with redirect_stderr(said := io.StringIO()):
            failed = panoomni([*words.split(), *map(str, more)])
        if failed:
            raise SystemExit(said.getvalue())

    return run


def write_drive(stops: int) -> ObjectMap:
    """What `detect` writes for a straight drive with an object every 1.5 m, of which one in ten moves."""
    rng, image, objects = np.random.default_rng(0), Image.open(SAMPLE_PANORAMA).resize((256, 128)), []
    for at in range(0, stops, 5):
        name, y_m = str(rng.choice(list(SIZES_M), p=(0.6, 0.2, 0.2))), rng.choice([-1, 1]) * rng.uniform(3, 25)
        box, seen = (
            (0.3 * at, y_m, SIZES_M[name][2] / 2, *SIZES_M[name], 0.0),
            (max(at - 50, 0), min(at + 50, stops - 1)),
        )
        trail = tuple((end, 0.4 * end - 0.1 * at, *box[1:3], 0.0) for end in seen) * (rng.random() < 0.1)
        objects.append(MapObject(at + 1, name, box, rng.random(), True, 0.5, (seen,), at, trail=trail))
    path = tuple(Stop(0, at, at / 10, Pose(0.3 * at, 0.0, 1.7)) for at in range(stops))
    Path("out/preds").mkdir(parents=True)
    with write_video(Path("drive.mp4"), Fraction(10)) as add, open("out/preds/drive.mp4.jsonl", "w") as records:
        for at, stop in enumerate(path):
            there = objects[max(math.ceil(at / 5) - 10, 0) : at // 5 + 11]
            boxes = stop.pose.from_world(torch.tensor([one.box_at(at) for one in there]))
            labels = torch.tensor([list(SIZES_M).index(one.name) for one in there])
            found = Detections(boxes + 0.1 * torch.randn_like(boxes), torch.rand(len(there)), labels)
            record = Objects(found, tuple(SIZES_M), ERPCamera(height_m=1.7), track_ids=tuple(one.id for one in there))
            records.write(json_line(record.to_json() | {"source": "../../drive.mp4", "frame": at, "time_s": at / 10}))
            add(image, at / 10)
    return ObjectMap(("../../preds/drive.mp4.jsonl",), path, tuple(objects))


def drive(times: int) -> Works:
    """300 frames and 60 objects."""
    found = write_drive(stops := 300 * times)
    yield "objects.csv", partial(write_object_table, Path("out"))
    yield "map.json", partial(found.save, MAP / "map.json")
    yield "map.csv", partial(write_map_table, MAP / "map.csv", found)
    yield "map.glb", partial(write_map_glb, MAP / "map.glb", found)
    yield "plan.png", lambda: draw_plan(found).save(MAP / "plan.png", compress_level=1)
    yield "convert a map", command("convert custom --split val --out-dir map --labels", MAP / "map.json")
    yield "convert objects.csv", command("convert custom --out-dir table --labels out/objects.csv")
    for metric in ("street", "indoor"):
        yield (
            f"evaluate, {metric}",
            command(f"evaluate out map/custom_infos_val.pkl --metric {metric} --work-dir {metric}"),
        )
        yield f"report, {metric}", command("report", metric)
    yield "labels export", command("labels export out --tool sustechpoints --every 150 --out project")
    yield "labels import", command("labels import project")
    viewer = Viewer([MAP], port=0)

    def slide() -> None:
        for step in range(7, stops, stops // 10):
            viewer.worker.submit(viewer.session.go_to, step)
            viewer.worker.wait()

    yield "view, ten moves of the slider", slide
    yield "view, saving", viewer.session.document.corrections.save
    viewer.close()


def photos(times: int) -> Works:
    """30 photos of 1024 x 512, with ten boxes each."""
    image, rows = Image.open(SAMPLE_PANORAMA).resize((1024, 512)), ["image,class,x,y,z,length,width,height,yaw_deg"]
    for index in range(30 * times):
        image.save(f"{index}.jpg")
        rows += [f"{index}.jpg,chair,{x_m},2,-1,0.5,0.5,1,0" for x_m in range(10)]
    Path("boxes.csv").write_text("\n".join(rows))
    yield "convert photos", command("convert custom --labels boxes.csv --workers 1")


def _trained(method: str, stages: Sequence[str], **capture: Any) -> Works:
    """Training the quick config, and then each interface on its test frames."""
    from panoomni.plugin.inferencer import ERPDet3DInferencer

    config, model = CONFIGS / f"{method.lower()}/quick.py", "run/best.safetensors"
    for stage in stages:
        options = ["--cfg-options", f"stages.{stage}.train_cfg.max_epochs=1", "model.cache.directory=features"]
        yield f"{method}: train {stage}", command("train", config, "--work-dir", "run", "--stage", stage, *options)
    yield f"{method}: test", command("test", config, model, "--work-dir", "run", "--cfg-options", "model.cache=None")
    images = sorted(Path("data").glob("*/panoramas/test*"))
    yield f"{method}: the inferencer", partial(ERPDet3DInferencer(model), images, **capture)
    command("export", model, "bundle")()
    for name, one in (("Detector", model), ("a bundle", "bundle")):
        yield f"{method}: {name}", partial(list, map(partial(Detector(one, score_thr=0.05), **capture), images))


def omniact3d(times: int) -> Works:
    """Three rendered frames to train on, and three to test on."""
    words = "convert rendered-shapes --workers 1 --out-dir data/shapes --extra-tag shapes --frames"
    yield "render shapes", command(words, 3 * times, 1, 3 * times)
    yield from _trained("OmniAct3D", ["detector", "erga", "varc", "aghe"], lat_range_deg=(-40, 20))


def panogsdet(times: int) -> Works:
    """Two rendered rooms to train on, and two to test on."""
    words = "convert rendered-rooms --workers 1 --out-dir data/small-rooms --extra-tag rooms --meshes built-in"
    yield "render rooms", command(words, "--size", 384, 192, "--frames", 2 * times, 1, 2 * times)
    yield from _trained("PanoGSDet", ["depth", "detector"])


def main() -> None:
    groups = {group.__name__: group for group in (drive, photos, omniact3d, panogsdet)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(groups), default=list(groups))
    torch.set_num_threads(1)
    collect_less_often()
    rows = [["Work", "Small (s)", "Ten times (s)", "Ratio"]]
    for group in parser.parse_args().only:
        times_s: dict[str, list[float]] = {}
        for times in (1, 1, 10):  # the first pays for the imports
            with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
                os.chdir(folder)
                for name, work in groups[group](times):
                    start_s = time.process_time()
                    work()
                    times_s.setdefault(name, []).append(time.process_time() - start_s)
                os.chdir(CONFIGS)  # out of the folder that is about to go
        rows += [[name, f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}"] for name, (_, few, many) in times_s.items()]
    print(as_markdown(rows))


if __name__ == "__main__":
    main()
