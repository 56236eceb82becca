"""Errors of a room's layout."""

from panoomni.geometry.outlines import floor_polygon
from panoomni.geometry.room_layout import RoomLayout


def outline_iou(pred: RoomLayout, gt: RoomLayout) -> float:
    """The area that the two floors share, over the area of their union. Nothing is rescaled."""
    first, second = floor_polygon(pred), floor_polygon(gt)
    return float((first & second).area / (first | second).area)


def height_error_m(pred: RoomLayout, gt: RoomLayout) -> float:
    """The absolute error of the height from the floor to the ceiling."""
    return abs(pred.height_m - gt.height_m)
