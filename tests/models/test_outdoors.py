"""The default chooses its method by the scene. The shipped PanoGSDet refuses the outdoors, and no other does."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from panoomni import Detector, PanoOmniError
from panoomni.apis import inference
from panoomni.data.render.frames import render_frame
from panoomni.data.render.library import Library
from panoomni.data.render.rigs import Rig
from panoomni.data.render.streets import build_street
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.structures import Panorama
from panoomni.models.model_file import SHIPPED, save_model
from panoomni.paths import SAMPLE_PANORAMA


@pytest.fixture(scope="module")
def detector():
    return Detector("panogsdet")


@pytest.fixture(scope="module")
def street():
    """Of built-in shapes, which the probe was not fitted to."""
    return render_frame(build_street, ["car"], Library(), Rig((-90, 90), (256, 512), (1.6, 1.6)), 1000).rgb


@pytest.mark.parametrize(("rows", "lat_deg"), [(slice(None), 90), (slice(96, 160), 22.5)], ids=["sphere", "strip"])
def test_a_street_is_refused(detector, street, rows, lat_deg):
    with pytest.raises(PanoOmniError, match=r"looks like an outdoor scene.*default model"):
        detector(street[rows], lat_range_deg=(-lat_deg, lat_deg))


def test_a_room_is_not_even_as_a_strip_or_under_a_sky(detector, street):
    room = np.array(Image.open(SAMPLE_PANORAMA))
    assert detector(room[192:320], lat_range_deg=(-22.5, 22.5)).room is not None
    room[:128] = street[:64].repeat(2, 0).repeat(2, 1)
    assert "bed" in [one["class"] for one in detector(room)]


def test_a_copy_refuses_but_a_model_that_was_trained_further_does_not(street, tmp_path):
    network, path = Detector("panogsdet").network, tmp_path / "own.safetensors"
    network(Panorama(torch.tensor(street).permute(2, 0, 1), ERPCamera()))  # as tools/test.py does
    shutil.copy(SHIPPED["panogsdet"], path)
    with pytest.raises(PanoOmniError, match="outdoor"):
        Detector(path)(street)
    next(network.detector.head.parameters()).data += 1e-3
    save_model(network, path)
    assert Detector(path)(street).room is not None


def test_by_default_a_street_gets_omniact3d_and_a_room_gets_both(street, monkeypatch):
    loaded, load = [], inference.load_model
    monkeypatch.setattr(inference, "load_model", lambda name, **changes: loaded.append(name) or load(name, **changes))
    detector = Detector()
    outside = detector(street)
    assert (outside.method, outside.room_layout, loaded) == ("OmniAct3D", None, ["omniact3d"])
    inside = detector(SAMPLE_PANORAMA)
    assert inside.method == "PanoGSDet + OmniAct3D" and set(inside.classes) > set(outside.classes)
    assert {"bed", "desk", "chair", "tv"} <= {one["class"] for one in inside}
    assert (inside.has_front("bed"), inside.has_front("tv")) == (False, True)
    assert inside.camera_height_estimated and 1 < inside.camera.height_m < 2 and 2.2 < inside.room_layout.height_m < 3.5
    assert str(inside).startswith("Method: PanoGSDet + OmniAct3D. Camera height: ")

    low = detector(SAMPLE_PANORAMA, camera_height_m=1.0)
    assert (low.camera.height_m, low.camera_height_estimated) == (1.0, False)
    assert low.room_layout.area_m2 == pytest.approx(inside.room_layout.area_m2 / inside.camera.height_m**2, rel=0.05)


def test_chosen_classes_in_a_room_keep_their_order_and_a_pillow_lies_on_the_bed():
    result = Detector(classes="pillow, beds, chair=0.6x0.6x0.9, desks")(SAMPLE_PANORAMA)
    assert result.classes == ("pillow", "bed", "chair", "desks") and set(result.frontless) == {"bed", "desks"}
    assert {one["class"] for one in result} == set(result.classes)
    pillow, bed = (result.found.boxes[result.found.labels == label][0] for label in (0, 1))
    assert (pillow[:2] - bed[:2]).norm() < bed[3:5].max() / 2 + 0.2
    assert pillow[2] - pillow[5] / 2 > 0.3 - result.camera.height_m and pillow[3:6].max() < 1
