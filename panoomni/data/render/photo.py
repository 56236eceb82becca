"""What a camera does to the light that reaches it."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from panoomni.data.render.mesh import Array
from panoomni.data.render.shading import enlarged, pattern_mean


def bloom(light: Array, rng: Generator) -> Array:
    """Linear light (H, W, 3) with the glare that a lens spreads round windows and lamps."""
    size_px = light.shape[0], light.shape[1]
    small = light[::4, ::4]
    excess, reach = (small - 3 * np.median(small[::2, ::2])).clip(0, 6), 1 + 2 * (size_px[1] // 400)
    for _ in range(2):
        excess = ndimage.uniform_filter(excess, (reach, reach, 1), mode=("nearest", "wrap", "wrap"))
    glare = np.float32(rng.uniform(0, 0.1)) * pattern_mean(excess.repeat(2, 1).repeat(2, 0))
    return light + enlarged(glare, size_px, 2).reshape(light.shape)


def develop(
    light: Array, rng: Generator, indoors: bool, metered: Array | None = None, noise: Generator | None = None
) -> Array:
    """What a camera makes of linear light (H, W, 3): exposure, white balance, a tone curve, blur and noise.

    A video holds its exposure by giving every frame the same `metered` light (..., 3), and its own `noise`.
    """
    metered = (light[::8, ::8] if metered is None else metered).mean(-1) + 1e-3
    gain = rng.uniform(*((0.11, 0.36) if indoors else (0.1, 0.3))) / np.exp(np.log(metered).mean())
    if indoors:  # white doors and ceilings keep their relief beside a dark floor
        gain = min(gain, rng.uniform(0.6, 1.2) / np.quantile(metered, 0.88))
    exposed = light * (gain * np.exp(0.04 * rng.standard_normal(3))).astype(np.float32)
    shown = np.sqrt(exposed / (exposed + np.float32(0.45)))
    shown += np.float32(rng.uniform(0.2, 0.7)) * shown * (1 - shown) * (2 * shown - 1)
    padded = np.pad(np.pad(shown, ((1, 1), (0, 0), (0, 0)), "edge"), ((0, 0), (1, 1), (0, 0)), "wrap")
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    blur = np.float32(rng.uniform(0.07, 0.13))
    grain = np.float32(rng.uniform(0.5, 3)) * (noise or rng).standard_normal((*shown.shape[:2], 1), np.float32)
    return (265 * ((1 - 4 * blur) * shown + blur * around) + grain).clip(2, 255).astype(np.uint8)


def stitch(light: Array, lenses: int, rng: Generator) -> Array:
    """Linear light (H, W, 3) as several cameras see it, each with its own exposure, focus and slight misalignment."""
    width, sectors = light.shape[1], []
    start = int(rng.integers(width))
    for sector in np.array_split(np.roll(light, -start, 1), lenses, 1):
        rows = (np.arange(len(light)) + round(rng.normal(0, len(light) / 1000))).clip(0, len(light) - 1)
        shading = 1 - rng.uniform(0, 0.35) * np.linspace(-1, 1, sector.shape[1])[:, None] ** 2
        sector = sector[rows] * (shading * np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.03, 3))).astype(np.float32)
        sectors.append(ndimage.gaussian_filter(sector, (0.8, 0.8, 0), truncate=2) if rng.random() < 0.15 else sector)
    return np.roll(np.concatenate(sectors, 1), start, 1)
