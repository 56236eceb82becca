"""WildDet3D, behind the frozen-detector interface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from mmengine.registry import MODELS
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.structures import Panorama, Targets
from panoomni.models.frozen.cache import FeatureCache, cache_in_force
from panoomni.models.layers import full_precision
from panoomni.models.omniact3d.interface import FrozenDetector, Hypotheses
from panoomni.models.omniact3d.wilddet3d.branches import PATCH_PX, load_branches, whole_patches
from panoomni.models.omniact3d.wilddet3d.checkout import WEIGHTS_VARIABLE, CannotRunError
from panoomni.models.omniact3d.wilddet3d.head import DIM, load_head
from panoomni.models.omniact3d.wilddet3d.lifting import codes_to_states, erp_rays, rectangles_to_regions
from panoomni.models.omniact3d.wilddet3d.weights import load_weights

CACHE_KIND = "wilddet3d"
_WEIGHT_3D = 0.5  # of the 3D score, in WildDet3D's combined one


@dataclass(frozen=True)
class Features:
    """What SAM3 found for P prompts. Of the P * Q queries, N become hypotheses.

    Attributes:
        queries: (P, Q, 256) all of them.
        kept: (N,) indices among the P * Q.
        rectangles: (N, 4) left, top, right and bottom, as shares of the panorama's sides.
        scores: (N,) the 2D scores, of which `presence` (N,) is a factor: the probability that the prompt is in view.
        labels: (N,) class indices.
    """

    queries: Tensor
    kept: Tensor
    rectangles: Tensor
    scores: Tensor
    presence: Tensor
    labels: Tensor


@MODELS.register_module()
class WildDet3D(FrozenDetector[Features]):
    """WildDet3D with ERP rays and unprojection. The adapted memory reaches its 3D head; SAM3 keeps the original.

    The environment says where its code and weights are, and they are loaded on first use. Its own state is only a hash
    of those weights, so that modules which were trained on one set refuse another.

    Args:
        classes: Class names, in the order of the labels.
        prompts: For any class, the texts that find it. By default, its name.
        size_px: The width and height to which each panorama is resized.
        min_score_2d: Queries below this 2D score give no hypothesis.
        nms_iou_2d: Nor do those whose rectangle overlaps a better one of the class by more than this.
    """

    memory_dim = query_dim = DIM
    weights_digest: Tensor

    def __init__(
        self,
        classes: Sequence[str],
        prompts: Mapping[str, str | Sequence[str]] | None = None,
        size_px: Sequence[int] = (2480, 512),
        min_score_2d: float = 0.05,
        nms_iou_2d: float = 0.6,
    ) -> None:
        super().__init__()
        given = {name: [texts] if isinstance(texts, str) else texts for name, texts in (prompts or {}).items()}
        if not classes or set(given) - set(classes) or not all(texts and all(texts) for texts in given.values()):
            raise PanoOmniError(
                f"WildDet3D has the classes {list(classes)} and the prompts {given}. Give it one or more classes, and "
                "in `prompts` one or more texts for any of them."
            )
        if len(size_px) != 2 or not all(isinstance(side, int) and side >= 2 * PATCH_PX for side in size_px):
            raise PanoOmniError(f"size_px is {size_px}. Give a width and a height of {2 * PATCH_PX} pixels or more.")
        self.classes, self.size_px = tuple(classes), tuple(size_px)
        pairs = [(str(text), label) for label, name in enumerate(classes) for text in given.get(name, [name])]
        self.prompts, self._prompt_labels = zip(*pairs, strict=True)
        self.min_score_2d, self.nms_iou_2d = min_score_2d, nms_iou_2d
        self.register_buffer("weights_digest", torch.zeros(32, dtype=torch.uint8))

    def cache_key(self, panorama_digest: str) -> object:
        """Everything that `run_branches` depends on, in built-in types, which print alike in any environment."""
        return (panorama_digest, load_weights().digest, self.size_px, self.prompts)

    def run_branches(self, panorama: Panorama) -> dict[str, Tensor]:
        """The outputs of `Branches`, rounded as the cache stores them, so that results are the same without it."""
        found = load_branches(load_weights())(panorama.pixels, self.size_px, self.prompts)
        return found | {name: found[name].half().contiguous() for name in ("memory", "queries")}

    def _keep_to_one_set_of_weights(self) -> None:
        weights = load_weights()
        digest = self.weights_digest.new_tensor(list(bytes.fromhex(weights.digest)))
        if not self.weights_digest.any():
            self.weights_digest.copy_(digest)
        elif not torch.equal(self.weights_digest, digest):
            raise PanoOmniError(
                f"This model was trained on other WildDet3D weights than {weights.path}. "
                f"Set {WEIGHTS_VARIABLE} to those."
            )

    def _from_cache(self, panorama: Panorama, cache: FeatureCache) -> dict[str, Tensor]:
        # A rolled panorama is another entry: queries hold their position, so they cannot be rolled afterwards.
        key = self.cache_key(panorama.digest)
        try:
            return cache.get_or_compute(
                CACHE_KIND, key, lambda: self.run_branches(panorama), panorama.image.device, rounds=False
            )
        except CannotRunError as error:
            raise PanoOmniError(
                f"The feature cache {cache.directory} lacks a panorama for these weights, prompts and size_px. Run "
                "`panoomni cache plan CONFIG PLAN` here, then `panoomni cache fill PLAN` in WildDet3D's environment.\n"
                f"It cannot be computed here instead: {error}"
            ) from error

    @torch.no_grad()
    def encode(self, panorama: Panorama, targets: Targets | None = None) -> tuple[Features, Tensor]:
        from torchvision.ops import batched_nms  # torchvision takes a second to import

        self._keep_to_one_set_of_weights()
        found = (
            self.run_branches(panorama) if (cache := cache_in_force()) is None else self._from_cache(panorama, cache)
        )
        logits, rectangles = found["logits"], found["rectangles"].flatten(0, 1)
        presence = found["presence_logits"].sigmoid().expand_as(logits).flatten()
        scores = logits.sigmoid().flatten() * presence
        labels = torch.tensor(self._prompt_labels, device=logits.device).repeat_interleave(logits.shape[1])
        # By the 2D score, where WildDet3D takes the combined one, so that the choice does not depend on the memory.
        kept = batched_nms(rectangles, scores, labels, self.nms_iou_2d)
        kept = kept[scores[kept] >= self.min_score_2d]
        chosen = (one[kept] for one in (rectangles, scores, presence, labels))
        return Features(found["queries"].float(), kept, *chosen), found["memory"].float()

    @full_precision
    def decode(self, features: Features, memory: Tensor, camera: ERPCamera) -> Hypotheses:
        """Run the second half.

        Args:
            features: What `encode` gave.
            memory: (memory_dim, rows, columns) M0 or the adapted M.
            camera: The panorama's.

        Returns:
            Hypotheses that are differentiable in `memory`, in an order that does not depend on it.
        """
        rays = erp_rays(camera, memory.shape[1], memory.shape[2], memory.device)
        outputs = load_head(load_weights(), memory.device)(features.queries, rays, memory.float().flatten(1).T)
        codes, logits, queries = (one.flatten(0, 1)[features.kept] for one in (*outputs, features.queries))
        states = codes_to_states(codes, features.rectangles, camera, whole_patches(self.size_px))
        combined = (features.scores + _WEIGHT_3D * logits.sigmoid() * features.presence) / (1 + _WEIGHT_3D)
        cues = torch.stack([features.scores, logits.sigmoid(), combined], -1)
        return Hypotheses(states, queries, cues, features.labels, rectangles_to_regions(features.rectangles, camera))

    def loss(self, panorama: Panorama, targets: Targets) -> dict[str, Tensor]:
        """Refuses: it has nothing to train."""
        raise PanoOmniError("WildDet3D comes trained and stays frozen. Set stages.detector to None.")
