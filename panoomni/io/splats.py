"""The PLY file of 3D Gaussian splatting (Kerbl et al., 2023), which splat viewers open."""

import math
from pathlib import Path

import torch

from panoomni.models.panogsdet import Gaussians
from panoomni.paths import atomic_write

_FLAT_HARMONIC = 0.5 / math.sqrt(math.pi)
_HIGHER_HARMONICS = 45  # all zero here, but the original viewer reads the file by position


def _quaternions(angles_rad: torch.Tensor) -> torch.Tensor:
    (cx, cy, cz), (sx, sy, sz) = (angles_rad / 2).cos().unbind(-1), (angles_rad / 2).sin().unbind(-1)
    w, x = cx * cy * cz + sx * sy * sz, sx * cy * cz - cx * sy * sz
    return torch.stack([w, x, cx * sy * cz + sx * cy * sz, cx * cy * sz - sx * sy * cz], -1)


def write_splats(path: Path, gaussians: Gaussians) -> None:
    """Write Gaussians in their pixels' colours, in metres in the panorama frame."""
    groups = {
        "f_dc": (gaussians.colours - 0.5) / _FLAT_HARMONIC,
        "f_rest": gaussians.colours.new_zeros(len(gaussians), _HIGHER_HARMONICS),
        "opacity": gaussians.opacities.logit(1e-6)[:, None],
        "scale": gaussians.radii_m.log(),
        "rot": _quaternions(gaussians.angles_rad),
    }
    names = ["x", "y", "z", "nx", "ny", "nz"]
    for name, values in groups.items():
        names += [name] if values.shape[1] == 1 else [f"{name}_{index}" for index in range(values.shape[1])]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(gaussians)}"]
    header += [*(f"property float {name}" for name in names), "end_header\n"]
    table = torch.cat([gaussians.centres, torch.zeros_like(gaussians.centres), *groups.values()], 1)
    with atomic_write(path) as partial:
        partial.write_bytes("\n".join(header).encode("ascii") + table.cpu().numpy().astype("<f4").tobytes())
