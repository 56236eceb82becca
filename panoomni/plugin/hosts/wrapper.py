"""OmniAct3D's chain behind any mmdet3d detector."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from mmdet3d.models import Base3DDetector
from mmdet3d.models.dense_heads import BaseMono3DDenseHead
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample
from torch import Tensor, nn

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import states_to_boxes
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.dinov2 import DINOv2
from panoomni.models.frozen.features import memory_grid
from panoomni.models.frozen.pretrained import DEFAULT_ENCODER
from panoomni.models.migrations import drop_flags
from panoomni.models.network import Spec, check_part, ready_to_build
from panoomni.models.omniact3d import AGHE, VARC
from panoomni.models.omniact3d.chain import Chain, add_parts, chain_specs
from panoomni.models.omniact3d.open_detector.memory import erp_memory
from panoomni.plugin.hosts.host import HostDetector
from panoomni.plugin.hosts.inputs import cameras_of_call, panorama_camera
from panoomni.plugin.hosts.seam import wrap_convolutions
from panoomni.plugin.hosts.unsupported import explain_pinhole_host
from panoomni.plugin.hosts.weights import keep_if_absent, load_geometry, move_keys
from panoomni.plugin.samples import build_box_losses, mean_losses, replace_boxes_3d, sample_targets

Samples = Sequence[Det3DDataSample]
_OWN_MEMORY_GRID = (128, 2400)  # the most columns, and tokens


def _keep_panoramas(_: nn.Module, args: tuple[Any, ...]) -> None:
    """Before a host's preprocessor normalises the images, leave each with its sample, unless `ERPResize` has."""
    data = args[0]
    if isinstance(data, Mapping) and data.get("data_samples"):
        for image, sample in zip(data["inputs"].get("img", ()), data["data_samples"], strict=False):
            if "full_img" not in sample:
                sample.full_img = image


def _check_samples(_: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    cameras_of_call(args, kwargs)


def _panorama(sample: Det3DDataSample) -> Panorama:
    camera = panorama_camera(sample.metainfo)
    return Panorama(sample.full_img.flip(0), camera, sample.get("roll_px", 0))


def _image_parts(host: nn.Module) -> list[str]:
    """The names of the parts that work on the image's grid, rather than on points or from above."""
    names = ("img_backbone", "img_neck") if hasattr(host, "img_backbone") else ("backbone", "neck")
    return [name for name, part in host.named_children() if name in names or isinstance(part, BaseMono3DDenseHead)]


def _build(_: str, spec: Spec, **sizes: int) -> nn.Module:
    return MODELS.build(ready_to_build({**sizes, **spec}))


@MODELS.register_module()
class OmniAct3DWrapper(Base3DDetector):
    """Runs the `Chain` on a host's `pred_instances_3d`. The host's own checkpoints load into it.

    Freshly built, VARC and AGHE change nothing. Boxes may be of any of mmdet3d's three types, about the camera's
    centre. Values past the seventh are kept.

    Args:
        detector: The host's config.
        varc: VARC's config, or None. It or a refiner's must give `memory_dim`, the channels of the features that
            they read, and with `query_key` also `query_dim`.
        aghe: AGHE's config with `num_classes`, or None.
        memory_from: The dotted name of the host's module whose output is the memory. With None, for a host that has
            no features on the panorama's grid, the memory comes from a frozen DINOv2.
        memory_level: Which of that module's outputs is the memory.
        query_key: See `HostDetector`.
        wrap_seam: Names of the host's modules whose convolutions wrap at the seam, or True for its image backbone,
            neck and dense head.
        train_cfg: `stage` names the one part that trains. With no stage, all train at once.
        init_cfg: mmengine's.
        refiners, losses, parts: As for `OmniAct3D`.
        geometry_from: A model file, or `omniact3d`, whose geometry branch gives the memory in place of `memory_from`.
    """

    ready_parts = ()

    def __init__(
        self,
        detector: Spec,
        varc: Spec | None = None,
        aghe: Spec | None = None,
        memory_from: str | None = "neck",
        memory_level: int = 0,
        query_key: str | None = None,
        wrap_seam: bool | Sequence[str] = False,
        train_cfg: Spec | None = None,
        init_cfg: Spec | None = None,
        refiners: Mapping[str, Spec] | None = None,
        losses: Mapping[str, Mapping[str, Spec]] | None = None,
        parts: Collection[str] | None = None,
        geometry_from: str | None = None,
    ) -> None:
        super().__init__(None, init_cfg)
        self.detector = MODELS.build(detector)
        explain_pinhole_host(self.detector)
        self.data_preprocessor = self.detector.data_preprocessor
        self.data_preprocessor.register_forward_pre_hook(_keep_panoramas)
        for name in _image_parts(self.detector) if wrap_seam is True else wrap_seam or ():
            wrap_convolutions(self._host_part(name, "wrap_seam"))
        if wrap_seam:
            self.detector.register_forward_pre_hook(_check_samples, with_kwargs=True)
        self.geometry = load_geometry(geometry_from) if geometry_from else None
        self.memory_from = None if self.geometry else memory_from
        self.memory_level, self.query_key = memory_level, query_key

        specs = chain_specs(None, varc, refiners or {}, aghe)
        readers = [spec for name, spec in specs.items() if name != "aghe"]
        self.memory_dim, query_dim = self._channels(readers) if readers else (0, 0)
        if aghe is not None and "num_classes" not in aghe:
            raise PanoOmniError("Give model.aghe the host's `num_classes`.")
        self.part_names, self.box_losses = ["detector", *specs], build_box_losses(losses, specs)
        self._behind = {name: spec for name, spec in specs.items() if parts is None or name in parts}
        self.varc: VARC | None = None
        self.aghe: AGHE | None = None
        add_parts(self, _build, self._behind, self.memory_dim, query_dim, (aghe or {}).get("num_classes", 0))

        self.stage: str | None = (train_cfg or {}).get("stage")
        built = ["detector", *self._behind]
        self._frozen = set(built) - {check_part(self.stage, built)} if self.stage else set()
        for name in self._frozen:
            getattr(self, name).requires_grad_(False)

    def _host_part(self, name: str, setting: str) -> nn.Module:
        try:
            return self.detector.get_submodule(name)
        except AttributeError as error:
            names = ", ".join(dict(self.detector.named_children()))
            raise PanoOmniError(f"model.{setting} names '{name}', but the host has only {names}.") from error

    def _channels(self, readers: Sequence[Spec]) -> tuple[int, int]:
        """The channels of the memory and of the queries, which the config of any part that reads them may give."""
        given = {key: value for spec in reversed(readers) for key, value in spec.items()}
        if self.geometry:
            given.setdefault("memory_dim", self.geometry.memory_dim)
        elif self.memory_from is None:
            self.encoder = DINOv2(DEFAULT_ENCODER)
            given.setdefault("memory_dim", self.encoder.dim)
        else:
            self._host_part(self.memory_from, "memory_from")
        if "memory_dim" not in given or (self.query_key and "query_dim" not in given):
            raise PanoOmniError(
                "Give model.varc or a refiner the host's channels: `memory_dim`, and with query_key `query_dim`."
            )
        return given["memory_dim"], given.get("query_dim", given["memory_dim"])

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if not any(key.startswith(f"{prefix}detector.") for key in state_dict):
            move_keys(state_dict, prefix, f"{prefix}detector.")
        drop_flags(state_dict, prefix)
        for name in {"varc", "aghe"} & set(self._behind):  # a fresh refiner may move boxes, so it is reported missing
            keep_if_absent(state_dict, f"{prefix}{name}.", getattr(self, name))
        if self.geometry:
            keep_if_absent(state_dict, f"{prefix}geometry.", self.geometry)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def train(self, mode: bool = True) -> "OmniAct3DWrapper":
        """Parts that are not learning stay in eval mode."""
        super().train(mode)
        for name in self._frozen | ({"geometry"} if self.geometry else set()):
            getattr(self, name).eval()
        return self

    def _run_host(self, inputs: Any, samples: Samples) -> tuple[Samples, Sequence[Tensor]]:
        """The host's predictions as at test time, and each image's memory, which is blank if nothing reads it."""
        was_training, reads, outputs = self.detector.training, self._behind.keys() - {"aghe"}, []
        source = self._host_part(self.memory_from, "memory_from") if reads and self.memory_from else nn.Identity()
        try:
            with torch.no_grad(), source.register_forward_hook(lambda *call: outputs.append(call[2])):
                samples = self.detector.eval()(inputs, samples, mode="predict")
        finally:
            self.detector.train(was_training)
        if not reads:
            return samples, [one.pred_instances_3d.scores_3d.new_zeros(1, 1, 1).float() for one in samples]
        if self.geometry:
            return samples, [self.geometry.memory(_panorama(one)) for one in samples]
        if self.memory_from is None:
            grids = ((one, memory_grid(one.camera, *_OWN_MEMORY_GRID)) for one in map(_panorama, samples))
            return samples, [erp_memory(self.encoder, *one) for one in grids]
        memory = outputs[0] if isinstance(outputs[0], Tensor) else outputs[0][self.memory_level]
        if memory.ndim != 4 or memory.shape[:2] != (len(samples), self.memory_dim):
            raise PanoOmniError(
                f"The host's '{self.memory_from}' gives {tuple(memory.shape)}, not one map of memory_dim channels for "
                "each panorama. Correct `memory_dim` or model.memory_from."
            )
        return samples, list(memory.float())

    def _chain(self, run_host: Any, index: int, without: str | None = None) -> Chain:
        """The chain for one image of the batch whose `_run_host` the function `run_host` gives."""

        def run() -> tuple[Any, Tensor]:
            samples, memories = run_host()
            return samples[index].pred_instances_3d, memories[index]

        parts = {name: getattr(self, name) for name in self._behind if name != without}
        return Chain(HostDetector(run, self.query_key, self.geometry), parts)

    def predict(self, inputs: Any, samples: Samples) -> Samples:
        """Run the host and the chain.

        Args:
            inputs: The batch, as the host's data preprocessor gives it.
            samples: One for each image, with its `erp_camera`.

        Returns:
            The host's samples, with their predictions refined. `unrefined_boxes` (N, 7) are the host's own, by their
            centres in the panorama frame.
        """
        if not self._behind:
            return self.detector(inputs, samples, mode="predict")
        run_host = cache(partial(self._run_host, inputs, samples))
        for index, sample in enumerate(run_host()[0]):
            pred = sample.pred_instances_3d
            chain = self._chain(run_host, index, without=None if pred.bboxes_3d.with_yaw else "aghe")
            found, hypotheses, rows = chain.detect(_panorama(sample))
            sample.unrefined_boxes = states_to_boxes(hypotheses.states)
            # A box that did not move is not written back, because the change of coordinates would round it.
            moved = ((found.boxes - states_to_boxes(hypotheses.states[rows])).abs() > 0).any(-1)
            replace_boxes_3d(pred.bboxes_3d, found.boxes[moved], rows[moved])
            pred.scores_3d = pred.scores_3d.index_put((rows,), found.scores.to(pred.scores_3d))
            pred.labels_3d = pred.labels_3d.index_put((rows,), found.labels.to(pred.labels_3d))
        return run_host()[0]

    def loss(self, inputs: Any, samples: Samples) -> dict[str, Any]:
        """The losses of the parts that are learning. The chain passes no gradient to the host.

        Args:
            inputs: The batch, as the host's data preprocessor gives it.
            samples: One for each image, with its `erp_camera` and its ground truth.

        Returns:
            The host's losses by their own names, and each other part's as `<part>.<name>`, averaged over the batch.
        """
        losses: dict[str, Any] = {}
        run_host = cache(partial(self._run_host, inputs, [sample.new() for sample in samples]))
        for name in (name for name in self._behind if name not in self._frozen):
            each = [
                self._chain(run_host, index).loss(name, _panorama(one), sample_targets(one), self.box_losses.get(name))
                for index, one in enumerate(samples)
            ]
            losses |= {f"{name}.{key}": value for key, value in mean_losses(each).items()}
        if "detector" not in self._frozen:  # last, because FCOS3D rewrites the ground truth's yaws in place
            losses |= self.detector(inputs, samples, mode="loss")
        return losses

    def extract_feat(self, *args: Any, **kwargs: Any) -> Any:
        """The host's."""
        return self.detector.extract_feat(*args, **kwargs)

    def _forward(self, inputs: Any, samples: Samples | None = None) -> Any:
        return self.detector(inputs, samples, mode="tensor")
