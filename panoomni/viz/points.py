"""A LiDAR's points on the panorama."""

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import grey_erosion
from torch import Tensor

from panoomni.geometry.camera import ERPCamera, in_view
from panoomni.viz.style import label_font

_DOT_PX, _KEY_PX, _KEY_STEPS = 2, 18, 5
_OWN_BODY_M = 1.0  # nearer returns are mostly of the rig, and would use up the colours
_FAR_HUE = 175  # of 255, which is blue


def _colours(shares: np.ndarray) -> np.ndarray:
    """RGB (N, 3) from red at 0 to blue at 1."""
    hsv = np.stack([_FAR_HUE * shares.clip(0, 1), *np.full((2, len(shares)), 255)], -1).astype(np.uint8)
    return np.array(Image.frombytes("HSV", (len(shares), 1), hsv.tobytes()).convert("RGB"))[0]


def draw_points(image: Image.Image, camera: ERPCamera, points: Tensor) -> Image.Image:
    """Draw points in the colour of their range, from red for the nearest to blue for the farthest, with a key.

    Args:
        image: The RGB panorama.
        camera: Its camera.
        points: (N, 3) in the panorama frame, in metres.

    Returns:
        A copy of the image.
    """
    uv, ranges_m = camera.project(points), points.norm(dim=1)
    if not (shown := in_view(uv) & (ranges_m > _OWN_BODY_M)).any():
        return image.copy()
    columns, rows = (uv[shown].numpy() * image.size).astype(int).clip(0, np.subtract(image.size, 1)).T
    logs = ranges_m[shown].log().numpy()
    (near, far), nearest = np.quantile(logs, [0.05, 0.98]), np.full((image.height, image.width), np.inf)
    np.minimum.at(nearest, (rows, columns), logs)
    nearest, rgb = grey_erosion(nearest, _DOT_PX), np.array(image)
    rgb[nearest < np.inf] = _colours((nearest[nearest < np.inf] - near) / max(far - near, 1e-6))
    draw, shares = ImageDraw.Draw(image := Image.fromarray(rgb)), np.linspace(0, 1, _KEY_STEPS)
    draw.rectangle((0, 0, 4 * _KEY_PX * _KEY_STEPS, _KEY_PX + 8), "black")
    for step, (share, colour) in enumerate(zip(shares, _colours(shares).clip(70).tolist(), strict=True)):
        text = f"{np.exp(near + share * (far - near)):.1f} m"
        draw.text((4 * _KEY_PX * step + 4, 2), text, tuple(colour), label_font(_KEY_PX))
    return image
