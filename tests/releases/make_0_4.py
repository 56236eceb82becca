"""Write the files of 0.4.0, whose config keys differ from those in make.py. README.md says how to run it."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import torch
from make import DETECTOR_2D, ENCODER, OUT, ROOMS, SOURCE, render, run, train
from PIL import Image

from panoomni.io.maps import MapObject
from panoomni.viz.viewer.map_document import MapDocument
from panoomni.viz.viewer.result_document import CheckedImages, ResultDocument

DETECTED, MAP, ONE_WORKER = OUT / "detected", OUT / "detected/maps/video.mp4", ("--workers", 1)
VIDEO = OUT / "frames/raw/video.mp4"  # inside its dataset, whose info file then has a relative path
BUILT_IN = ("--meshes", "built-in", *ONE_WORKER)
GENTLE = dict(optim_wrapper=dict(optimizer=dict(lr=0.003)))


def relative(value):
    """Without this folder's own path, which a checkpoint, a report, a manifest and a plan all hold."""
    if isinstance(value, dict):
        for key, one in value.items():
            value[key] = relative(one)
    return value.replace(f"{Path.cwd()}/", "") if isinstance(value, str) else value


def with_maps(cfg):
    cfg.train_dataloader.dataset.pipeline.insert(1, dict(type="LoadERPMaps", semantics=False))


def omniact3d():
    encoder = dict(encoder=ENCODER, encoder_layers=1)
    model = dict(
        geometry=dict(encoder, type="GeometryBranch", columns=32, dim=32, blocks=1, memory_dim=8, query_dim=8),
        detector=dict(encoder, memory_columns=32, query_dim=8, min_score_2d=0.1, detector_2d=DETECTOR_2D),
        erga=dict(bottleneck=8),
        varc=dict(hidden_dim=8, relative=True, copies=2),
        fusion=dict(type="Fusion", unfamiliar_noise=0.09, unfamiliar_bias=0.15),
        aghe=dict(encoder, crop_px=28, hidden_dim=8, grid=2, min_score=0.0),
        test_cfg=dict(max_boxes=6, score_thr=0.0, calibration=(2.0, 3.0)),
        cache=None,
    )
    stages = dict(_delete_=True, geometry=GENTLE, erga={}, varc={}, fusion={}, aghe={})
    keep = {"best.safetensors": "omniact3d.safetensors", "best.pth": "omniact3d.pth"}
    train("omniact3d", "configs/omniact3d/quick.py", "shapes", dict(model=model, stages=stages), keep, with_maps)


def panogsdet():
    detector = dict(
        classes=ROOMS,
        lifting=dict(grid_rows=16, dim=4),
        blocks=dict(voxel_m=0.5, range_step=0.4),
        splat_loss=dict(face_px=8),
        head=dict(cell_m=0.6, dim=4, levels=1, image_share=0.5, foreground_thr=0.01),
    )
    review = dict(slope=0.8, bias=0.5, inside_weight=1.0, class_offsets=dict(chair=0.3, table=-0.2))
    model = dict(
        depth=dict(type="DINOv2Room", encoder=ENCODER, token_rows=4, hidden_dim=32, context_layers=0),
        detector=detector,
        range_source="predicted",
        test_cfg=dict(max_boxes=6, score_thr=0.0, review=review),
        cache=None,
    )
    # A review drops the boxes that score under 0.02, and after three steps all do.
    stages = dict(depth=GENTLE, detector=dict(train_cfg=dict(max_epochs=25)))
    keep = {"best.safetensors": "panogsdet.safetensors"}
    train("panogsdet", "configs/panogsdet/quick.py", "rooms", dict(model=model, stages=stages), keep)


def models():
    render("shapes", 384, 64), render("rooms", 96, 48)
    omniact3d(), panogsdet()
    run("export", OUT / "panogsdet.safetensors", OUT / "panogsdet_bundle")
    torch.save(relative(torch.load(OUT / "omniact3d.pth", weights_only=False)), OUT / "omniact3d.pth")
    run("test", "omniact3d.py", OUT / "omniact3d.pth", "--work-dir", OUT, "--cfg-options", "log_level=WARNING")


def results():
    """A room with black bars, so that its result has a layout, and a drive with its poses."""
    room, padded = Image.open(next(OUT.glob("rooms/panoramas/*"))), Image.new("RGB", (192, 144))
    padded.paste(room.resize((192, 96)), (0, 24))
    padded.save(OUT / "room.jpg")
    flags = ("--out-dir", DETECTED, "--export", "csv")
    run("detect", OUT / "room.jpg", "--model", OUT / "panogsdet.safetensors", "--score-thr", 0.01, *flags)
    camera = ("--lat-range", -40, 20, "--camera-height", 1.6)
    drive = ("--frames", 6, "--fps", 10, "--size", 384, 64, *camera, *BUILT_IN)
    run("convert", "rendered-drive", "--out-dir", "drive", *drive)
    VIDEO.parent.mkdir(parents=True)
    shutil.copy("drive/video.mp4", VIDEO)
    poses = ("--poses", "drive/poses.csv", "--trust-poses")
    run("detect", VIDEO, "--model", OUT / "omniact3d.safetensors", "--score-thr", 0.3, *camera, *poses, *flags)


def corrections():
    """As the viewer saves them: the first object is renamed, the second is deleted, and a bin is added."""
    room = ResultDocument(DETECTED / "preds/room.jpg.json", CheckedImages(DETECTED))
    for document in (room, MapDocument(MAP)):
        first, _, *rest = document.objects(0)
        added = MapObject(document.new_id(0), "bin", (2.0, 1.0, -0.5, 0.4, 0.3, 0.8, 0.25))
        document.change(0, [replace(first, name="piano"), *rest, added])
        document.corrections.save()
    run("labels", "export", MAP / "boxes.csv", "--tool", "labelcloud", "--every", 3, "--out", OUT / "project")


def datasets():
    """The frames of a video, and a tilted image with the plan of its features."""
    flags = ("--every", 6, "--split", "train", "--box-origin", "middle", *ONE_WORKER)
    run("convert", "custom", "--labels", MAP / "corrected.json", "--out-dir", OUT / "frames", *flags)
    flags = ("--layout", "spheriverse", "--frames", 1, 0, "--size", 192, 72, *BUILT_IN)
    run("convert", "rendered-streets", "--out-dir", OUT / "tilted", *flags)
    torch.save({"unused": torch.zeros(1)}, OUT / "wilddet3d.pt")  # a plan holds only the weights' hash
    os.environ["PANOOMNI_WILDDET3D_WEIGHTS"] = str(OUT / "wilddet3d.pt")
    options = (f"train_dataloader.dataset.data_root={OUT}/tilted", "model.cache.directory=features")
    config = SOURCE / "configs/omniact3d/spheriverse_wilddet3d_cached.py"
    run("cache", "plan", config, OUT / "plan.json", "--splits", "train", "--cfg-options", *options)


def tidy():
    """Remove what nothing reads back, the large point clouds, and the model file that the bundle repeats."""
    spare = ["2*_*", "omniact3d.py", "panogsdet.safetensors", "detected/vis", "**/plan.png", "**/*.glb", "**/.*"]
    spare += ["tilted/raw/*.pkl", "project/pointclouds"]
    for path in [path for pattern in spare for path in OUT.glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    for name in ("report_test.json", "project/panoomni.json", "plan.json"):
        (OUT / name).write_text(relative((OUT / name).read_text()))


if __name__ == "__main__":
    for step in (models, results, corrections, datasets, tidy):
        step()
