"""Our modules inside stock mmdet3d detectors, the hosts. docs/plug-in.md shows how. Importing this registers them."""

from panoomni.plugin.hosts.fcos3d import ERPFCOSMono3DHead
from panoomni.plugin.hosts.imvoxelnet import ERPImVoxelHead, ERPImVoxelNet, PanoIoU3DLoss
from panoomni.plugin.hosts.neck import ERGARayNeck
from panoomni.plugin.hosts.pgd import ERPPGDHead
from panoomni.plugin.hosts.pinhole import PinholeViews
from panoomni.plugin.hosts.precision import CPUBfloat16Hook
from panoomni.plugin.hosts.seam import wrap_convolutions
from panoomni.plugin.hosts.wrapper import OmniAct3DWrapper

__all__ = [
    "CPUBfloat16Hook",
    "ERGARayNeck",
    "ERPFCOSMono3DHead",
    "ERPImVoxelHead",
    "ERPImVoxelNet",
    "ERPPGDHead",
    "OmniAct3DWrapper",
    "PanoIoU3DLoss",
    "PinholeViews",
    "wrap_convolutions",
]
