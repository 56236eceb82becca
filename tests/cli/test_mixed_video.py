"""A video whose frames go to different methods."""

from types import SimpleNamespace

import av
import torch

from panoomni.apis.batch import Batch
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.room_layout import RoomLayout
from panoomni.geometry.structures import Detections
from panoomni.io.capture import Capture
from panoomni.io.results import Objects, read_results


def test_a_person_keeps_an_id_from_a_crowded_room_to_the_street(turning_video, tmp_path):
    boxes = torch.tensor([[2, 0.2 * index, -1, 0.5, 0.5, 1, 0] for index in range(20)])
    room = RoomLayout(torch.tensor([[-2.0, -2], [3, -2], [3, 5], [-2, 5]]), -1.5, 1.0)
    found, camera = Detections(boxes, torch.ones(20), (torch.arange(20) == 0).long()), ERPCamera(height_m=1.5)
    indoors = Objects(found, ("chair", "person"), camera, room_layout=room, method="PanoGSDet", frontless=("chair",))
    outdoors = Objects(Detections(boxes[:1], torch.ones(1), torch.tensor([0])), ("person",), camera, method="OmniAct3D")
    answers = iter([indoors, outdoors])
    batch = Batch(SimpleNamespace(run=lambda _: next(answers)), Capture(), tmp_path, {}, every=3)
    (_, first), (_, second) = read_results(
        batch.video(turning_video, turning_video.relative_to(turning_video.parent))[0]
    )
    assert first.to_json() == indoors.to_json() | {"track_ids": list(range(1, 21))}
    assert (second.method, second.room_layout, second.track_ids) == ("OmniAct3D", None, (1,))
    with av.open(str(next(tmp_path.glob("vis/*")))) as film:
        assert [(frame.width, frame.height) for frame in film.decode()] == [(3072, 1024)] * 2
