"""What the mmdet3d detectors share."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from mmdet3d.models import Base3DDetector
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.cache import FeatureCache, caching
from panoomni.models.frozen.precision import frozen_precision, has_native_bfloat16
from panoomni.models.frozen.proposal_cache import AugmentedPanorama, ProposalCache, caching_proposals
from panoomni.models.migrations import drop_flags
from panoomni.models.network import Network
from panoomni.plugin.checkpoints import USE_SAVED_CONFIG, keeps_settings

Inputs = Mapping[str, Sequence[Tensor]]


@MODELS.register_module()
class ERPDataPreprocessor(BaseDataPreprocessor):
    """Gives `inputs['imgs']` as a list of (3, H, W) uint8 RGB images. Padding them into one would break the seam."""

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        data = self.cast_data(data)
        images = [image.flip(0) for image in data["inputs"]["img"]]
        return {"inputs": {"imgs": images}, "data_samples": data.get("data_samples")}


def _note_spec(detector: "StagedDetector", _: Any, __: str, metadata: dict[str, Any]) -> None:
    metadata["spec"] = json.dumps(detector.network.spec)  # a checkpoint's own `meta` never reaches the model


class StagedDetector(Base3DDetector):
    """A `Network` as a detector, of which one part trains at a time.

    Args:
        train_cfg: `stage` names the part that trains. `StagedRunner` sets it.
        cache: The arguments of a `FeatureCache`, or None for no cache.
        from_labels: The training split's info file, if the classes and sizes were read from it. A checkpoint must then
            have the same. Our runners write them out in the config instead.
        frozen_bfloat16: Run the frozen networks in bfloat16, on a CPU or GPU that has instructions for it.
        proposal_cache: The arguments of a `ProposalCache`, or None for none. It serves while a runner goes through a
            dataset, and where there is no `cache`.

    Attributes:
        part_names: The parts in the config, built or not, in the order in which they train.
        ready_parts: Parts that need no training as configured, whose stages are passed over unless asked for.
    """

    ready_parts: tuple[str, ...] = ()

    def __init__(
        self,
        network: Network,
        train_cfg: Mapping[str, Any] | None,
        cache: Mapping[str, Any] | None = None,
        data_preprocessor: Mapping[str, Any] | None = None,
        init_cfg: Mapping[str, Any] | None = None,
        from_labels: str | bool = False,
        frozen_bfloat16: bool = False,
        proposal_cache: Mapping[str, Any] | None = {},
    ) -> None:
        super().__init__(data_preprocessor or {"type": "ERPDataPreprocessor"}, init_cfg)
        self.network, self.from_labels = network, from_labels
        self.frozen_bfloat16 = frozen_bfloat16
        self.part_names, self.classes = list(dict(network.named_children())), network.classes
        self._register_state_dict_hook(_note_spec)
        self.cache = None if cache is None else FeatureCache(**cache)
        self.proposal_cache = None if proposal_cache is None else ProposalCache(**proposal_cache)
        self._images_recur = False
        self.stage: str | None = (train_cfg or {}).get("stage")
        if self.stage is not None:
            self.network.requires_grad_(False)
            self.network.part(self.stage).requires_grad_(True)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, metadata: Mapping[str, Any], *args: Any) -> None:
        drop_flags(state_dict, f"{prefix}network.")
        if self.from_labels and "spec" in metadata:
            stored, own = (json.loads(one).get("detector") for one in (metadata["spec"], json.dumps(self.network.spec)))
            if stored and not all(keeps_settings(stored.get(key), own.get(key)) for key in ("classes", "priors")):
                raise PanoOmniError(
                    f"The checkpoint has other classes or sizes than {self.from_labels} gives. {USE_SAVED_CONFIG}"
                )
        super()._load_from_state_dict(state_dict, prefix, metadata, *args)

    def expect_images(self, count: int) -> None:
        """A runner says that it will go through a dataset of `count` images, whose proposals are worth keeping."""
        self._images_recur = True
        for cache in filter(None, (self.cache, self.proposal_cache)):
            cache.expected_images = count

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """mmdet3d's, with the caches in force."""
        rounds = self.frozen_bfloat16 and has_native_bfloat16(self.data_preprocessor.device)
        proposals = caching_proposals(self.proposal_cache if self._images_recur else None)
        with caching(self.cache), proposals, frozen_precision("bfloat16") if rounds else nullcontext():
            return super().forward(*args, **kwargs)

    def add_pred_to_datasample(self, samples: Sequence[Det3DDataSample], *args: Any) -> Sequence[Det3DDataSample]:
        """The samples with predictions, and with `has_fronts` for whatever draws them."""
        for sample in samples:
            sample.set_metainfo({"has_fronts": self.network.has_fronts})
        return super().add_pred_to_datasample(samples, *args)

    def train(self, mode: bool = True) -> "StagedDetector":
        """Only the stage's part leaves eval mode, so that the frozen ones act as they will at test time."""
        super().train(mode)
        for name, part in self.network.named_children():
            part.train(mode and name == self.stage)
        return self

    def _panoramas(self, inputs: Inputs, samples: Sequence[Det3DDataSample] | None) -> list[Panorama]:
        if not samples:
            return [Panorama(image, ERPCamera()) for image in inputs["imgs"]]
        for sample in samples:
            if self.classes and tuple(sample.classes) != self.classes:
                raise PanoOmniError(
                    f"The dataset's classes are {list(sample.classes)}, but the model's are "
                    f"{list(self.classes)}. Give model.detector.classes and the dataset's metainfo the same."
                )
        pairs = zip(inputs["imgs"], samples, strict=True)
        if self.training and self._know_originals(samples):
            return [
                AugmentedPanorama(
                    image, one.erp_camera, one.roll_px, original=one.stored_panorama, mirrored=one.mirrored
                )
                for image, one in pairs
            ]
        return [Panorama(image, sample.erp_camera, sample.roll_px) for image, sample in pairs]

    def _know_originals(self, samples: Sequence[Det3DDataSample]) -> bool:
        """Whether the images are those on disk, but for a roll, a mirror and their colours."""
        plain = type(self.data_preprocessor) is ERPDataPreprocessor
        return plain and all(sample.get("shows_stored_scene") for sample in samples)

    def loss(self, inputs: Inputs, samples: Sequence[Det3DDataSample]) -> dict[str, Tensor]:
        """The stage's losses.

        Args:
            inputs: `imgs`, a list of (3, H, W) uint8 RGB images.
            samples: One for each image, with its `erp_camera` and its ground truth.

        Returns:
            Scalars by name, averaged over the batch.
        """
        if self.stage is None:
            raise PanoOmniError(
                f"{self.network.method} trains one part at a time. Set runner_type='StagedRunner' and `stages`."
            )
        with nullcontext() if self._know_originals(samples) else caching_proposals(None):  # such images never recur
            return self._loss(inputs, samples)

    @abstractmethod
    def _loss(self, inputs: Inputs, samples: Sequence[Det3DDataSample]) -> dict[str, Tensor]: ...

    def _forward(self, inputs: Inputs, samples: Sequence[Det3DDataSample] | None = None) -> tuple[Tensor, ...]:
        panoramas = self._panoramas(inputs, samples)
        return tuple(self.network(panorama).boxes for panorama in panoramas)
