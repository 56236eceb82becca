"""`from_labels` in a config: the detector's classes and their sizes come from the training labels."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from mmdet3d.registry import DATASETS, MODELS

from panoomni.data.class_sizes import measure_classes
from panoomni.data.infos import read_infos
from panoomni.errors import PanoOmniError
from panoomni.models.omniact3d.open_detector.priors import BUILT_IN
from panoomni.plugin.checkpoints import USE_SAVED_CONFIG, read_checkpoint, stored_spec
from panoomni.plugin.datasets import innermost_dataset


def takes(config: Mapping[str, Any], argument: str) -> bool:
    """Whether the type that `config` names has the `argument`."""
    kind = MODELS.get(config["type"]) if isinstance(config["type"], str) else config["type"]
    return argument in inspect.signature(kind or object).parameters


def _written_out(detector: Mapping[str, Any], classes: Sequence[str], priors: Mapping[str, Any]) -> dict[str, Any]:
    """The `detector` config with these classes and their `priors`. What it gives itself stands."""
    classes, given = list(detector.get("classes") or classes), detector.get("priors") or {}
    priors = {name: {**priors.get(name, {}), **given.get(name, {})} for name in classes}
    if detector.get("riders") not in (None, *classes):  # the config could not know whether the labels have them
        detector = {**detector, "riders": None}
    return {**detector, "classes": classes} | ({"priors": priors} if takes(detector, "priors") else {})


def _measured(detector: Mapping[str, Any], info_file: str, remedy: str, classes: Sequence[str] = ()) -> dict[str, Any]:
    metainfo, records = read_infos(info_file, remedy)
    found, given = measure_classes(metainfo["categories"], records), detector.get("priors") or {}
    sized = [*BUILT_IN, *(name for name in given if "size_m" in given[name])] if takes(detector, "priors") else []
    detector = _written_out(detector, classes or list(metainfo["categories"]), found)
    if unseen := [name for name in detector["classes"] if name not in found and name not in sized]:
        raise PanoOmniError(
            f"{info_file} has no box of the class '{unseen[0]}' to learn from. Label some in the training split, or "
            "list the classes that you want in model.detector.classes."
        )
    return detector


def with_stand_ins(detector: Mapping[str, Any]) -> dict[str, Any]:
    """A detector's config with made-up classes and sizes where it has none, for counting its arithmetic."""
    classes = detector.get("classes") or list(dict.fromkeys([*BUILT_IN, *(detector.get("priors") or {})]))
    return _written_out(detector, classes, {name: {"size_m": (1, 1, 1)} for name in classes})


def with_labels(detector: Mapping[str, Any], from_labels: str | bool | None) -> Mapping[str, Any]:
    """The config of a detector that is built with no runner, as by `init_model`, given its model's `from_labels`."""
    remedy = f"Set model.from_labels to the training split's info file. Or: {USE_SAVED_CONFIG}"
    if from_labels is True:
        raise PanoOmniError(f"This config takes its classes from the labels, which only a runner can find. {remedy}")
    return _measured(detector, from_labels, remedy) if from_labels else detector


def resolve_from_labels(cfg: Any) -> Any:
    """A copy of `cfg` with `model.detector.classes`, and OmniAct3D's `priors`, written out. What it gives stands.

    They come from the training dataset. A checkpoint in `load_from` brings its own, so that testing needs no such data.
    """
    cfg = copy.deepcopy(cfg)
    if not cfg.pop("from_labels", cfg.model.pop("from_labels", False)):
        return cfg
    start = cfg.get("load_from") or (cfg.get("resume") and cfg.get("start_from"))
    if trained := start and stored_spec(read_checkpoint(start), start).get("detector"):
        cfg.model.detector = _written_out(cfg.model.detector, trained["classes"], trained.get("priors") or {})
    else:
        data = DATASETS.build({**innermost_dataset(cfg.train_dataloader), "lazy_init": True, "pipeline": []})
        cfg.model.detector = _measured(cfg.model.detector, data.ann_file, data.remedy, data.metainfo.get("classes"))
    for name in ("train", "val", "test"):
        if loader := cfg.get(f"{name}_dataloader"):
            settings = innermost_dataset(loader)
            settings["metainfo"] = {"classes": list(cfg.model.detector.classes), **(settings.get("metainfo") or {})}
    return cfg
