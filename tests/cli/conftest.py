import av
import numpy as np
import pytest
from PIL import Image

from panoomni.cli.main import main
from panoomni.paths import SAMPLE_PANORAMA


@pytest.fixture(scope="session")
def room():
    return np.array(Image.open(SAMPLE_PANORAMA))


@pytest.fixture(scope="session")
def turning_video(room, tmp_path_factory):
    """Six frames in which the room turns by a sixth of the circle each, so that everything crosses the seam."""
    path = tmp_path_factory.mktemp("video") / "walk 1.MP4"
    with av.open(str(path), "w", "mp4", options=dict(movflags="faststart")) as file:
        stream = file.add_stream("h264", 5, dict(crf="12", g="1"))
        stream.width, stream.height = 1024, 512
        for index in range(6):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(room, 170 * index, 1), "rgb24")))
        file.mux(stream.encode())
    return path


@pytest.fixture(scope="session")
def room_outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("room")
    (folder / "=1+1 <b>é.jpg").write_bytes(SAMPLE_PANORAMA.read_bytes())
    flags = ["--model", "panogsdet", "--out-dir", str(folder / "out"), "--export", "glb", "ply", "depth", "csv"]
    assert main(["detect", str(folder), *flags]) == 0
    return folder / "out"
