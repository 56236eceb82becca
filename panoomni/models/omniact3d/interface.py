"""What OmniAct3D needs from the frozen detector that it adapts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor

from panoomni.geometry.camera import ERPCamera
from panoomni.models.cache import FeatureCache
from panoomni.models.layers import Trainable
from panoomni.models.structures import Panorama, Rows, Targets

Features = TypeVar("Features")


@dataclass(frozen=True)
class Hypotheses(Rows):
    """The paper's (B, Q, C).

    Attributes:
        states: (N, 7) boxes as spherical states; see `panoomni.geometry.boxes`.
        queries: (N, query_dim) object queries.
        cues: (N, 3) the 2D, 3D and combined scores, from 0 to 1.
        labels: (N,) class indices.
        regions: (N, 4) where each object was seen on the panorama, for matching it to a label.
    """

    states: Tensor
    queries: Tensor
    cues: Tensor
    labels: Tensor
    regions: Tensor

    @property
    def scores(self) -> Tensor:
        """The combined scores (N,)."""
        return self.cues[:, 2]


class FrozenDetector(Trainable, ABC, Generic[Features]):
    """A 3D detector split in two, so that its geometry memory can be adapted in between."""

    classes: tuple[str, ...]
    memory_dim: int
    query_dim: int

    @abstractmethod
    def encode(
        self, panorama: Panorama, cache: FeatureCache | None = None, targets: Targets | None = None
    ) -> tuple[Features, Tensor]:
        """Visual features, in any form, and the memory M0 (memory_dim, rows, columns) on the panorama's grid.

        `targets` are given only in training, where a detector may draw hypotheses from them.
        """

    @abstractmethod
    def decode(self, features: Features, memory: Tensor, camera: ERPCamera) -> Hypotheses:
        """Hypotheses that are differentiable in `memory`, in an order that does not depend on it."""

    @abstractmethod
    def loss(self, panorama: Panorama, targets: Targets, cache: FeatureCache | None = None) -> dict[str, Tensor]:
        """The losses of the detector's own training stage, which comes before it is frozen."""
