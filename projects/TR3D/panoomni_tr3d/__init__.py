"""TR3D's design on a panorama's predicted point cloud. Importing it registers its detector."""

from panoomni_tr3d.detector import TR3DDetector

__all__ = ["TR3DDetector"]
