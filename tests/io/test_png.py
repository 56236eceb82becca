import io

import av
import numpy as np
import pytest
from PIL import Image

from panoomni.io.png import encode_png


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (7, 1), (301, 515)])
def test_pillow_and_ffmpeg_read_back_every_pixel(size):
    rgb = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)[:, ::-1]
    content = encode_png(rgb)
    Image.open(io.BytesIO(content)).verify()  # the checksums
    assert np.array_equal(np.asarray(Image.open(io.BytesIO(content))), rgb)
    with av.open(io.BytesIO(content)) as file:
        assert np.array_equal(next(file.decode(video=0)).to_ndarray(format="rgb24"), rgb)
