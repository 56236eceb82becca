import json
from dataclasses import replace

import pytest
import torch

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.room_layout import RoomLayout
from panoomni.geometry.structures import Detections
from panoomni.io.results import Objects, read_results, write_json
from panoomni.viz.style import object_marks

FOUND = Detections(torch.tensor([[2.0, 0, -1, 1, 1, 1, 0], [0, 1, -1, 1, 1, 1, 0]]), torch.ones(2), torch.arange(2))
PLAIN = Objects(FOUND, ("bed", "person"), ERPCamera())
ROOM = replace(
    PLAIN,
    camera=ERPCamera(height_m=1.5),
    room_layout=RoomLayout(torch.tensor([[-2, -1.5], [3, -1.5], [3, 2], [-2, 2]]), -1.5, 1.0),
    method="PanoGSDet + OmniAct3D",
    camera_height_estimated=True,
    frontless=("bed",),
)


def test_the_method_the_height_the_room_and_the_fronts_survive_the_file(tmp_path):
    write_json(tmp_path / "a.json", ROOM.to_json())
    ((record, read),) = read_results(tmp_path / "a.json")
    assert record.keys() - PLAIN.to_json().keys() == {"room", "method", "camera_height_estimated", "frontless_classes"}
    assert read.to_json() == record
    assert str(read).splitlines()[0] == (
        "Method: PanoGSDet + OmniAct3D. Camera height: 1.50 m (estimated). Room: 17.5 sq m, 2.50 m high."
    )
    assert {mark.name: mark.has_front for mark in object_marks(read)} == {"bed": False, "person": True}


def test_what_is_unknown_is_not_printed():
    assert str(PLAIN).split()[:2] == ["id", "class"]
    assert replace(PLAIN, camera=ROOM.camera, method="OmniAct3D").summary == "Method: OmniAct3D. Camera height: 1.50 m."


@pytest.mark.parametrize("change", [{"outline_m": []}, {"outline_m": [1, 2, 3]}, {"ceiling_z_m": -2}])
def test_a_broken_room_is_refused(tmp_path, change):
    record = ROOM.to_json()
    (tmp_path / "a.json").write_text(json.dumps(record | {"room": record["room"] | change}))
    with pytest.raises(PanoOmniError, match=r"a\.json is not a whole result"):
        list(read_results(tmp_path / "a.json"))
