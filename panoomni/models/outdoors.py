"""Telling the outdoors from a room, so that `panoomni detect` can choose its method."""

from functools import cache

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.dinov2 import DINOv2
from panoomni.models.frozen.precision import frozen_precision, precision_asked
from panoomni.models.frozen.pretrained import DEFAULT_ENCODER
from panoomni.models.frozen.sphere_features import sphere_features, sphere_images
from panoomni.paths import ASSETS
from panoomni.profiling import stage

PROBE_FILE = ASSETS / "outdoors.safetensors"  # tools/reproduce/outdoor_probe.py writes it
_TOKEN_ROWS = 12
_SURE_LOGIT = 2.0  # int8 moves a logit by up to 0.5, which could tip a choice nearer to 0 than this
_FLOOR_LAT_DEG = -30.0  # a strip that ends above this shows too little of a room's floor and furniture


class OutdoorsError(PanoOmniError):
    """An image that a model of rooms cannot judge."""


def scene_features(panorama: Panorama) -> Tensor:
    """The direction (C,) of the mean DINOv2 token of what the camera saw, by solid angle."""
    features = sphere_features(DINOv2(DEFAULT_ENCODER), [panorama], _TOKEN_ROWS)[0]
    lit = sphere_images([panorama], 4 * _TOKEN_ROWS).amax(1) > 0
    weights = F.avg_pool2d(lit.float(), 4) * ERPCamera().pixel_angles(_TOKEN_ROWS, 1, features.device)[1].cos()
    return F.normalize((features * weights).sum((1, 2)), dim=0).cpu()


@cache
def _probe() -> dict[str, Tensor]:
    return load_file(PROBE_FILE)


@torch.no_grad()
@stage("choosing the method")
def _outdoor_logit(panorama: Panorama) -> float:
    weights = _probe()["probe"]

    def logit() -> float:
        return float(scene_features(panorama) @ weights[:-1] + weights[-1])

    if abs(first := logit()) >= _SURE_LOGIT or precision_asked() != "int8":
        return first
    with frozen_precision("bfloat16"):
        return logit()


def is_room(panorama: Panorama) -> bool:
    """Whether it is more likely indoors than outdoors, and reaches down to the floor."""
    return panorama.camera.lat_min_deg <= _FLOOR_LAT_DEG and _outdoor_logit(panorama) < 0


def refuse_outdoors(panorama: Panorama) -> None:
    """Refuse an image that is more like the outdoors than any room that the probe was checked on."""
    if _outdoor_logit(panorama) > _probe()["highest_indoors"]:
        raise OutdoorsError(
            "The image looks like an outdoor scene, and the model panogsdet knows only rooms: it would report "
            "furniture that is not there. Leave out --model to use the default model, which knows streets."
        )
