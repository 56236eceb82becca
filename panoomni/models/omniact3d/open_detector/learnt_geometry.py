"""The open detector's proposals and a geometry branch, as the one frozen detector that the chain sees."""

import torch
from torch import Tensor

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.range_error import match_probability
from panoomni.geometry.sampling import sample_wrapped
from panoomni.geometry.structures import Panorama, Targets
from panoomni.models.omniact3d.interface import FrozenDetector, Hypotheses
from panoomni.models.omniact3d.open_detector.detector import Features, OpenDetector
from panoomni.models.omniact3d.open_detector.geometry_branch import GeometryBranch
from panoomni.models.omniact3d.open_detector.range_head import GRID
from panoomni.profiling import stage


class LearntGeometry(FrozenDetector[Features]):
    """Decodes each proposal's box from the geometry memory alone. The lift joins it only in `Fusion`."""

    def __init__(self, proposer: OpenDetector, branch: GeometryBranch) -> None:
        super().__init__()
        self.proposer, self.branch, self.classes = proposer, branch, proposer.classes
        self.memory_dim, self.query_dim = branch.memory_dim, branch.query_dim

    @property
    def description(self) -> str:
        return f"{self.proposer.description} and a geometry branch that learnt on perspective views"

    def memory_camera(self, camera: ERPCamera) -> ERPCamera:
        return self.branch.memory_camera(camera)

    def encode(self, panorama: Panorama, targets: Targets | None = None) -> tuple[Features, Tensor]:
        return self.proposer.encode_alone(panorama, targets)[0], self.branch.memory(panorama)

    @stage("3D head")
    def decode(self, features: Features, memory: Tensor, camera: ERPCamera) -> Hypotheses:
        """Run the second half.

        Args:
            features: What `encode` gave.
            memory: (memory_dim, rows, columns) M0 or the adapted M.
            camera: The memory's.

        Returns:
            Hypotheses that are differentiable in `memory`, in an order that does not depend on it.
        """
        proposals = features.proposals
        samples = sample_wrapped(memory, camera.project(proposals.context_rays(GRID)))
        states, spreads, queries = self.branch.head(samples, proposals, features.priors)
        quality = match_probability(spreads * states[:, 0].exp())
        cues = torch.stack([proposals.scores, quality, proposals.scores * quality.sqrt()], -1)
        return Hypotheses(states, queries, cues, proposals.labels, proposals.regions, spreads)

    def refit(self, features: Features, rows: Tensor, boxes: Tensor, evidence: Tensor) -> Tensor:
        """Fit boxes again, as the open detector does.

        Args:
            features: What `encode` gave.
            rows: (N,) the hypotheses that the boxes came from.
            boxes: (N, 7) in the panorama frame, in metres and radians.
            evidence: (N, 4) for `heading_logits`.

        Returns:
            The new boxes (N, 7).
        """
        return self.proposer.refit(features, rows, boxes, evidence)

    def loss(self, panorama: Panorama, targets: Targets) -> dict[str, Tensor]:
        """`OpenDetector.loss`."""
        return self.proposer.loss(panorama, targets)
