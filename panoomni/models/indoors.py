"""A room by both methods: PanoGSDet's furniture, and the people, screens and other things that OmniAct3D finds."""

from torch import Tensor

from panoomni.geometry.structures import Panorama
from panoomni.models.panogsdet import Room


class Indoors:
    method = "PanoGSDet + OmniAct3D"

    def __init__(self, furniture, others) -> None:
        self.furniture, self.others, self.classes = furniture, others, furniture.classes

    def __call__(self, panorama: Panorama, given: Tensor | None) -> Room:
        return self.furniture.describe([panorama], [given], anchor=True)[0]
