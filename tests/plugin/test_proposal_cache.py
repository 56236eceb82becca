from dataclasses import asdict, replace
from unittest import mock

import numpy as np
import pytest
import torch
from mmengine.registry import init_default_scope
from PIL import Image
from tiny_backbones import save_tiny

from panoomni.cli.main import main
from panoomni.data.infos import make_record, write_infos
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.regions import region_iou
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.detector_2d import Detector2D
from panoomni.models.frozen.proposal_cache import AugmentedPanorama, ProposalCache, caching_proposals
from panoomni.models.omniact3d.open_detector import finders
from panoomni.models.omniact3d.open_detector.rings import Ring
from panoomni.plugin import ERPDataset

CAMERA, SIZE_PX = ERPCamera(-20, 20), (80, 720)
USUAL = ("LoadERPImage", "ERPColourJitter", "ERPRandomMirror", "ERPRandomRoll", "PackERPInputs")


class RedFinder(Detector2D):
    """Puts one rectangle round whatever is red in a view."""

    digest, calls = "red", 0

    def detect(self, images):
        self.calls += 1
        return self(images)

    def __call__(self, images):
        return [self.find(image) for image in images]

    def find(self, image):
        places = ((image[0] > 2 * image[1]).nonzero().flip(1) + 0.5) / torch.tensor(image.shape[:0:-1])
        boxes = torch.cat([places.amin(0), places.amax(0)])[None] if len(places) else torch.zeros(0, 4)
        return boxes, torch.ones(len(boxes)), torch.zeros(len(boxes)).long()


def views(panorama, count=4):
    return (Ring(count, 0.0, 100.0, (64, 240), panorama.anchor_rad()),)


def write_image(path, column=300):
    """A red patch, and a bright one that fixes where the views start."""
    image = np.full((*SIZE_PX, 3), 70, np.uint8)
    image[30:44, column : column + 30], image[:, 150:260] = (220, 30, 30), 230
    Image.fromarray(image).save(path)


@pytest.fixture
def draw(tmp_path):
    init_default_scope("mmdet3d")
    write_image(tmp_path / "a.png")
    record = make_record("a", "a.png", SIZE_PX, CAMERA, torch.zeros(0, 7), [])
    write_infos(tmp_path / "infos.pkl", "test", ["red"], [record], rendered=True)
    data = ERPDataset(ann_file=str(tmp_path / "infos.pkl"), pipeline=[dict(type=name) for name in USUAL])

    def draw():
        packed = data[0]
        image, sample = packed["inputs"]["img"].flip(0), packed["data_samples"]
        return AugmentedPanorama(
            image, CAMERA, sample.roll_px, original=sample.stored_panorama, mirrored=sample.mirrored
        )

    return draw


def through(cache, finder, panorama):
    with caching_proposals(cache):
        return finder(panorama)


def test_one_entry_gives_what_the_detector_would_find_under_any_roll_mirror_and_colours(draw, tmp_path):
    finder, direct = (finders.Finder(RedFinder(), {0: 0}, views) for _ in range(2))
    panoramas = [draw().rolled(shift_px) for shift_px in range(0, 500, 50)]
    assert {one.mirrored for one in panoramas} == {False, True}
    for panorama in panoramas:
        found, wanted = through(ProposalCache(tmp_path / "cache"), finder, panorama), direct(panorama)
        overlaps, nearest = region_iou(found.regions, wanted.regions).max(1)
        assert len(found) == len(wanted) == 2 and overlaps.min() > 0.85
        assert torch.equal(found.cut, wanted.cut[nearest]) and found.cut.sum() == 1
        torch.testing.assert_close(found.windows, wanted.windows[nearest], atol=0.03, rtol=0)
    assert finder.detector.calls == 1


@pytest.mark.parametrize("training", [True, False])
def test_a_changed_image_detector_or_view_is_never_served_from_the_cache(draw, tmp_path, training):
    cache, finder = ProposalCache(tmp_path / "cache"), finders.Finder(RedFinder(), {0: 0}, views)

    def calls_after(finder):
        panorama = draw()
        if not training:
            panorama = Panorama(torch.from_numpy(panorama.original.read()).permute(2, 0, 1), CAMERA)
        through(cache, finder, panorama)
        return finder.detector.calls

    assert [calls_after(finder), calls_after(finder)] == [1, 1]
    write_image(tmp_path / "a.png", column=500)
    assert calls_after(finder) == 2
    assert calls_after(replace(finder, rings_of=lambda panorama: views(panorama, 5))) == 3
    finder.detector.digest = "other weights"
    assert [calls_after(finder), calls_after(finder)] == [4, 4]


def test_testing_gets_the_very_same_proposals_even_after_training_on_that_image(draw, tmp_path):
    cache, finder, drawn = ProposalCache(tmp_path / "cache"), finders.Finder(RedFinder(), {0: 0}, views), draw()
    through(cache, finder, drawn)
    panorama = Panorama(drawn.image, CAMERA, drawn.roll_px)
    for _ in range(2):
        torch.testing.assert_close(asdict(through(cache, finder, panorama)), asdict(finder(panorama)), atol=0, rtol=0)


def test_a_frame_with_no_proposals_is_cached_too(draw, tmp_path):
    write_image(tmp_path / "a.png", column=160)  # under the bright patch
    cache, finder = ProposalCache(tmp_path / "cache"), finders.Finder(RedFinder(), {0: 0}, views)
    assert [len(through(cache, finder, draw())) for _ in range(4)] == [0] * 4 and finder.detector.calls == 1


def test_a_folder_that_cannot_be_written_stops_nothing(draw, tmp_path):
    cache = ProposalCache(tmp_path / "a.png" / "cache")
    assert len(through(cache, finders.Finder(RedFinder(), {0: 0}, views), draw())) == 2 and cache.full


def test_by_default_the_detector_sees_each_frame_once_over_two_epochs_of_two_stages(config, tmp_path, monkeypatch):
    monkeypatch.setenv("PANOOMNI_CACHE", str(tmp_path))
    (tmp_path / "whole.py").write_text(f"""
_base_ = {str(config)!r}
model = dict(cache=None, detector=dict(detector_2d={save_tiny("yolos", tmp_path)!r}))
model["detector"]["priors"] = dict(cart=dict(sources=["car"]))
train_dataloader = dict(dataset=dict(variants=None, indices=3))
val_dataloader = dict(dataset=dict(indices=2))
train_cfg = dict(max_epochs=2, val_interval=1)
stages = dict(detector=dict(train_cfg=dict(max_epochs=2)), varc=None, aghe=None)
""")
    detect = finders.detect_in_rings

    def calls(name, *options):
        def in_one_small_view(detector, panorama, _):
            return detect(detector, panorama, [Ring(1, 0.0, 50.0, (32, 64))])

        with mock.patch.object(finders, "detect_in_rings", side_effect=in_one_small_view) as counted:
            command = ["train", str(tmp_path / "whole.py"), "--work-dir", str(tmp_path / name)]
            assert main([*command, "--cfg-options", "log_level=WARNING", *options]) == 0
        return counted.call_count

    assert calls("first") == 3 + 2
    # A step that changes more than colours must reach the detector. Validation's proposals are the first run's.
    assert calls("blackout", "train_dataloader.dataset.pipeline.1.type=ERPRandomBlackout") == 2 * 2 * 3
    assert calls("off", "model.proposal_cache=None", "stages.erga=None") == 2 * (3 + 2)
