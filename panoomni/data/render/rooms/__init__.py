"""Furnished rooms of homes, hotels and offices."""

from panoomni.data.render.roles import ROLES, STREET_CLASSES
from panoomni.data.render.rooms.build import furnish_room

_OUTDOOR = ("pole", "street_prop", "tree", "bush", *(name for name in STREET_CLASSES if name != "pedestrian"))
ROOM_ROLES = tuple(name for name in ROLES if name not in _OUTDOOR)

__all__ = ["ROOM_ROLES", "furnish_room"]
