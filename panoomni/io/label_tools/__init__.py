"""Labels to and from the tools that people label point clouds in. docs/label-tools.md describes them."""

from panoomni.io.label_tools.recognition import recognise

__all__ = ["recognise"]
