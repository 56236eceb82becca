"""What the images alone say of the camera's motion."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_ROWS, _COLUMNS, _SECTORS = 32, 720, 16
_SAME_PICTURE, _STILL_AFTER_S = 0.93, 0.5


class ImageMotion:
    """Compares each level panorama of a video with earlier ones."""

    def __init__(self) -> None:
        self._last = self._kept = torch.zeros(_ROWS, _COLUMNS)
        self._kept_s = 0.0

    def update(self, image: Tensor, time_s: float) -> tuple[float, bool]:
        """Take in the next frame.

        Args:
            image: (3, H, W) its level panorama.
            time_s: Its time.

        Returns:
            How far the camera has turned counter-clockwise since the last frame, in radians, and whether it is at rest.
        """
        small = F.adaptive_avg_pool2d(image[1:2, :: max(image.shape[1] // 128, 1)].float(), (_ROWS, _COLUMNS))[0]
        before, self._last = self._last, small - small.roll(1, -1)
        match = torch.fft.irfft((torch.fft.rfft(self._last) * torch.fft.rfft(before).conj()).sum(0))
        # By sectors, so that passing traffic does not count.
        now, then = (edges.T.reshape(_SECTORS, -1) for edges in (self._last, self._kept))
        if F.cosine_similarity(now, then).median() < _SAME_PICTURE:
            self._kept, self._kept_s = self._last, time_s
        turn_rad = math.remainder(math.tau * int(match.argmax()) / _COLUMNS, math.tau)
        return turn_rad, time_s - self._kept_s >= _STILL_AFTER_S
