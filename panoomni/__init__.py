"""3D object detection from one 360-degree equirectangular panorama."""

__version__ = "0.2.0"
