"""BEVDet's design on the ERP camera. Importing it registers its modules."""

from panoomni_bevdet.bev_encoder import BEVEncoder
from panoomni_bevdet.detector import ERPBEVDet, StillCenterHead
from panoomni_bevdet.lift_splat import ERPLiftSplat

__all__ = ["BEVEncoder", "ERPBEVDet", "ERPLiftSplat", "StillCenterHead"]
