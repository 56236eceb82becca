"""Results and maps in a browser, where their boxes can be corrected. viser serves the page on loopback."""

from panoomni.viz.viewer.page import Viewer

__all__ = ["Viewer"]
