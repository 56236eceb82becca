"""Furnished rooms of homes, hotels and offices."""

from panoomni.data.render.roles import ROLES, STREET_CLASSES
from panoomni.data.render.rooms.build import furnish_room

_OUTDOOR = ("pole", "street_prop", "tree", "bush", *STREET_CLASSES)
# The roles that only rooms have. Their people are the streets' pedestrians.
ROOM_ROLES = tuple(name for name in ROLES if name not in _OUTDOOR)

__all__ = ["ROOM_ROLES", "furnish_room"]
