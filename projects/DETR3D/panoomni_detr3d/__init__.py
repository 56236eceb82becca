"""DETR3D's design on the ERP camera. Importing it registers its modules."""

from mmdet3d.registry import MODELS

from panoomni.plugin.hosts.image_detector import ERPImageDetector
from panoomni_detr3d.head import ERPDETR3DHead

__all__ = ["ERPDETR3D", "ERPDETR3DHead"]


@MODELS.register_module()
class ERPDETR3D(ERPImageDetector):
    """Gives the neck's levels and the cameras to `ERPDETR3DHead`."""
