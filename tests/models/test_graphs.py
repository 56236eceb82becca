"""The compiled graphs against transformers, on the real frozen networks."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from safetensors.numpy import load_file
from torch import nn

from panoomni.io.images import read_rgb
from panoomni.models import outdoors
from panoomni.models.frozen import detr_graphs, graph, quantisation
from panoomni.models.frozen.detector_2d import ClosedDetector
from panoomni.models.frozen.dinov2 import DINOv2
from panoomni.models.frozen.graph import Graph
from panoomni.models.frozen.precision import frozen_precision, precision_asked
from panoomni.models.frozen.pretrained import DEFAULT_DETECTOR_2D, DEFAULT_ENCODER, DEFAULT_PROMPTED_DETECTOR
from panoomni.models.frozen.prompted import Owl
from panoomni.models.frozen.runtime import core, runs_graphs, settings
from panoomni.paths import SAMPLE_PANORAMA
from panoomni.profiling import measure_stages, stage

pytestmark = pytest.mark.skipif(not runs_graphs(torch.device("cpu")), reason="OpenVINO is installed only for x86")
ROOM = torch.from_numpy(read_rgb(SAMPLE_PANORAMA)).permute(2, 0, 1)[None] / 255


def in_torch(function, *args):
    with frozen_precision("plain"):
        return function(*args)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("int8", 0.03)])
def test_detr_finds_what_it_does_in_transformers(precision, tolerance):
    detector, views = ClosedDetector(DEFAULT_DETECTOR_2D), torch.cat(ROOM[..., 240:432, 384:].chunk(2, -1))
    with frozen_precision(precision):
        found, count = detector(views), 0
    for (boxes, _, labels), expected in zip(found, in_torch(detector, views), strict=True):
        for box, _, label in (one for one in zip(*expected, strict=True) if one[1] > 0.9):
            assert (boxes[labels == label] - box).abs().amax(-1).min() < tolerance
            count += 1
    assert count >= 2


def test_views_of_a_band_get_what_transformers_makes_of_its_early_features_even_across_the_seam():
    band, detector = F.interpolate(ROOM[..., 260:400, :], (128, 2048)), ClosedDetector(DEFAULT_DETECTOR_2D)
    layer2 = next(one for name, one in detector._model.network.named_modules() if name.endswith(".layer2"))
    starts_px = (0, 896, 1856)
    for start_px, (logits, boxes) in zip(
        starts_px, detr_graphs.predict_in_band(DEFAULT_DETECTOR_2D, band[0], starts_px, 384), strict=True
    ):
        wider = detector._model.normalise(band.roll(128 - start_px, -1)[..., :640])
        with layer2.register_forward_hook(lambda _, __, features: features[..., 16:-16]), torch.no_grad():
            true_logits, true_boxes = detector.predict(wider)
        assert (boxes - true_boxes).abs().max() < 0.01 and (logits - true_logits).abs().mean() < 0.02


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.03)])
def test_the_encoder_gives_its_features_in_transformers_at_any_size(precision, tolerance):
    encoder = DINOv2(DEFAULT_ENCODER, 3)
    for size in ((56, 56), (224, 490)):
        images = F.interpolate(torch.cat([ROOM, ROOM.flip(-1), ROOM.flip(-2)]), size)
        with frozen_precision(precision):
            assert (
                encoder(images)[1] - (expected := in_torch(encoder, images)[1])
            ).norm() < tolerance * expected.norm()


def test_a_thinned_sphere_in_int8_has_much_the_same_features():
    encoder, image = DINOv2("facebook/dinov2-base", [8, 12]), F.interpolate(ROOM, (448, 952), mode="bilinear")
    with frozen_precision("int8"):
        likeness = F.cosine_similarity(encoder(image, is_sphere=True)[1], in_torch(encoder, image)[1])[0]
    assert likeness[12:20].mean() > 0.95 and likeness.mean() > 0.85


@pytest.mark.parametrize(("rough", "expected"), [(-3.0, -3.0), (0.2, -0.1), (1.7, -0.1)])
def test_a_close_choice_between_room_and_outdoors_is_not_left_to_int8(rough, expected, monkeypatch):
    monkeypatch.setattr(outdoors, "_probe", lambda: {"probe": torch.tensor([1.0, 0.0])})
    monkeypatch.setattr(
        outdoors, "scene_features", lambda _: torch.tensor([rough if precision_asked() == "int8" else -0.1])
    )
    with frozen_precision("int8"):
        assert outdoors._outdoor_logit(None) == pytest.approx(expected)


def test_owl_finds_what_it_does_in_transformers():
    detector = Owl(DEFAULT_PROMPTED_DETECTOR, ["bed", "a soft white pillow", "curtain"])
    view = F.interpolate(ROOM[..., 128:448, 500:820], (768, 768), mode="bilinear")
    with frozen_precision("int8"), torch.no_grad():
        (boxes, logits), (true_boxes, true_logits) = detector.predict(view), in_torch(detector.predict, view)
    best = true_logits[0].amax(-1).topk(5).indices
    assert (boxes - true_boxes)[0, best].abs().mean() < 0.02 and (logits - true_logits)[0, best].abs().mean() < 0.5


def test_the_shipped_ranges_fit_the_networks_that_transformers_builds():
    """Were the layers not recognised, they would stay in floats without a word."""
    parts = detr_graphs.detr_graphs(DEFAULT_DETECTOR_2D)
    assert [quantisation.quantise(one.trace(), load_file(graph.RANGES_FILE)) for one in parts] == [23, 30]


@pytest.fixture
def layers():
    return nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64, bias=False)).requires_grad_(False)


@pytest.mark.parametrize("limit", [None, 63])
def test_channels_of_very_different_sizes_and_means_survive_int8(layers, limit, monkeypatch):
    if limit:
        monkeypatch.setattr(quantisation, "weight_limit", lambda: limit)
    rows = (torch.randn(3, 1, 500, 64) + 2) * torch.logspace(-1, 1.5, 64)
    layers[0].weight /= torch.logspace(-1, 1.5, 64)
    model = Graph("two layers", "", lambda: (layers, layers), rows[0], ()).trace()
    assert quantisation.quantise(model, quantisation.measure_ranges(model, rows[:2].numpy())) == 2
    result = torch.from_numpy(core().compile_model(model, "CPU", settings(False))(rows[2].numpy())[0])
    assert 1e-4 < (result - layers(rows[2])).norm() / layers(rows[2]).norm() < 0.05


def test_without_vnni_neighbouring_weights_fill_16_bits_and_never_overflow_them(monkeypatch):
    monkeypatch.setattr(quantisation, "weight_limit", lambda: 63)
    weights = torch.randn(300, 64, 9).numpy()
    whole = (weights / quantisation._units(weights)).round()
    sums = 255 * abs(whole.reshape(300, 32, 2, 9).sum(2)).max((1, 2))
    assert abs(whole).max() <= 127 and sums.max() < 2**15 and sums.mean() > 0.95 * 2**15


def test_a_graph_is_compiled_once_by_two_at_a_time_and_again_if_damaged(layers, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PANOOMNI_CACHE", str(tmp_path))
    rows = torch.randn(1, 5, 64)

    def run(_=None):
        (result,) = Graph("two layers", "key", lambda: (layers, layers), torch.zeros(1, 2, 64), (1,))(rows)
        torch.testing.assert_close(result, layers(rows), atol=1e-4, rtol=0)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, range(2)))
    assert capsys.readouterr().err.count("Compiling two layers") == 1
    (blob,) = tmp_path.glob("graphs/*.blob")
    for content in (b"", blob.read_bytes()[:2000]):
        blob.unlink(), blob.write_bytes(content)
        run()
        assert "Compiling" in capsys.readouterr().err


def test_a_graph_runs_where_there_can_be_no_cache(layers, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PANOOMNI_CACHE", str(tmp_path / "file"))
    (result,) = Graph("two layers", "other", lambda: (layers, layers), torch.zeros(1, 2, 64), ())(torch.ones(1, 2, 64))
    torch.testing.assert_close(result, layers(torch.ones(1, 2, 64)), atol=1e-4, rtol=0)


def test_openvinos_telemetry_is_never_loaded():
    program = "import sys; from panoomni.models.frozen.runtime import core; core(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "openvino" in modules and not any(name.startswith("openvino_telemetry") for name in modules)


def test_a_stage_does_not_count_the_stages_within_it():
    ticks = iter([0, 1, 3, 7, 15, 31])
    with measure_stages(lambda: next(ticks)) as totals, stage("outer"), stage("inner"):
        pass
    assert totals == {"other": 1 + 16, "outer": 2 + 8, "inner": 4}
