from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import scene, small_network

from panoomni.geometry.boxes import turn_boxes
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.cache import FeatureCache, caching
from panoomni.models.frozen.features import crop_noise, frozen_crops
from panoomni.models.frozen.precision import frozen_precision
from panoomni.models.omniact3d.aghe import crop_views

CPU = torch.device("cpu")


def look_up(cache, key, calls):
    def compute():
        calls.append(key)
        return {"value": torch.full((250,), float(key))}

    return float(cache.get_or_compute("test", key, compute, CPU)["value"][0])


def stored(folder):
    return list(folder.glob("*.safetensors"))


def test_a_feature_is_computed_once_and_again_if_damaged(tmp_path):
    calls = []
    assert [look_up(FeatureCache(tmp_path), key, calls) for key in (1, 1)] == [1, 1]
    assert calls == [1]
    (path,) = stored(tmp_path)
    path.write_bytes(path.read_bytes()[:-10])
    assert [look_up(FeatureCache(tmp_path), key, calls) for key in (1, 1)] == [1, 1]
    assert calls == [1, 1]


def test_each_precision_has_its_own_features(tmp_path):
    cache, calls = FeatureCache(tmp_path), []
    for _ in range(2):
        for precision in (frozen_precision("float32"), frozen_precision("bfloat16"), torch.autocast("cpu")):
            with precision:
                look_up(cache, 1, calls)
                cache.get_or_compute("exact", 1, lambda: dict(value=torch.ones(1)), CPU, rounds=False)
    assert len(calls) == 3 and len(list(tmp_path.glob("exact*"))) == 1


def test_writers_side_by_side_obey_one_cap(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda key: look_up(FeatureCache(tmp_path, 5.5e-6), key, []), range(40)))
    assert values == list(range(40))
    assert len(stored(tmp_path)) == 5


def test_the_size_is_stated_before_the_cache_fills(tmp_path, monkeypatch):
    said, cache = [], FeatureCache(tmp_path)
    monkeypatch.setattr(
        "panoomni.models.frozen.cache.print_log", lambda text, *_: said.append((text, stored(tmp_path)))
    )
    cache.expected_images = 10_000
    for key in range(3):
        look_up(cache, key, [])
    ((text, files),) = said
    assert "about 10.7 MB" in text and files == []


def test_a_rolled_image_reuses_the_features_of_the_unrolled_one(tmp_path):
    network, cache, (panorama, targets) = small_network(), FeatureCache(tmp_path), scene(0)
    rolled = Panorama(panorama.image.roll(80, -1), panorama.camera, roll_px=80)  # five tokens
    askew = Panorama(panorama.image.roll(88, -1), panorama.camera, roll_px=88)

    def crops_of(one):
        return frozen_crops(network.aghe.encoder, one, turn_boxes(targets.boxes, -one.roll_rad), crop_views, 56, 0.1, 4)

    memories, crops = [network.detector.encode(one)[1] for one in (panorama, askew)], crops_of(panorama)
    with caching(cache):
        assert torch.equal(network.detector.encode(panorama)[1], memories[0])
        assert torch.equal(network.detector.encode(rolled)[1], memories[0].roll(5, -1))
        assert torch.equal(network.detector.encode(askew)[1], memories[1])  # half a token cannot be rolled
        for one in (panorama, rolled):
            torch.testing.assert_close(crops_of(one), crops, atol=0.02, rtol=0)
    assert len(stored(tmp_path)) == 2


def test_crops_are_jittered_in_few_ways_only_with_a_cache(tmp_path):
    with caching(FeatureCache(tmp_path, jitters=3)):
        assert len({float(crop_noise(torch.zeros(1))) for _ in range(99)}) == 3
    assert len({float(crop_noise(torch.zeros(1))) for _ in range(99)}) > 90


@pytest.mark.parametrize("change", ["pixel", "weights"])
def test_other_content_or_weights_get_other_features(tmp_path, change):
    cache, (panorama, _) = FeatureCache(tmp_path), scene(0)
    image = panorama.image.clone()
    image[0, 0, 0] += change == "pixel"
    with caching(cache):
        small_network().detector.encode(panorama)
        small_network(encoder_layers=1 + (change == "weights")).detector.encode(Panorama(image, panorama.camera))
    assert len(stored(tmp_path)) == 2
