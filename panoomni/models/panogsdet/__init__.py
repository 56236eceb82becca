"""PanoGSDet: a frozen depth network, and a detector on semantic Gaussians. Importing it registers them."""

from panoomni.models.panogsdet.depth import DepthNetwork
from panoomni.models.panogsdet.detector import GaussianDetector
from panoomni.models.panogsdet.dinov2_depth import DINOv2Depth
from panoomni.models.panogsdet.dinov2_room import DINOv2Room
from panoomni.models.panogsdet.gaussians import Gaussians
from panoomni.models.panogsdet.network import PanoGSDetNetwork
from panoomni.models.panogsdet.panoformer import PanoFormer
from panoomni.models.panogsdet.room import Room
from panoomni.models.panogsdet.targets import RoomTargets

__all__ = [
    "DINOv2Depth",
    "DINOv2Room",
    "DepthNetwork",
    "GaussianDetector",
    "Gaussians",
    "PanoFormer",
    "PanoGSDetNetwork",
    "Room",
    "RoomTargets",
]
