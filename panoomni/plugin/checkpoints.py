"""Reading training checkpoints. docs/formats.md describes them."""

import json
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from mmengine.logging import print_log

from panoomni.errors import PanoOmniError
from panoomni.models.frozen.revisions import at_commit
from panoomni.models.migrations import FORMAT_VERSION, upgrade_checkpoint
from panoomni.models.model_file import SHIPPED, SUFFIX, check_weights, frozen_commits, read_model_file
from panoomni.models.network import Network
from panoomni.models.omniact3d.open_detector.retarget import rows_by_name
from panoomni.models.panogsdet import PanoGSDetNetwork
from panoomni.plugin.hosts.weights import keep_if_absent

USE_SAVED_CONFIG = "Use the config that it was trained with, which is saved in its work_dir."
# Stages set this as they need, and it changes no prediction.
_TRAINING_ONLY = {"train_proposals"}


def unpickle_checkpoint(path: str | Path) -> Any:
    """What any runner saved at `path`."""
    try:
        return torch.load(path, "cpu", weights_only=False)  # mmengine 0.10 cannot, from torch 2.6 on
    except FileNotFoundError as error:
        raise PanoOmniError(
            f"The checkpoint {path} does not exist. Training leaves best.pth in its work_dir."
        ) from error
    except Exception as error:  # a damaged pickle can raise anything
        reason = str(error).partition(". ")[0]
        raise PanoOmniError(f"The checkpoint {path} is damaged ({reason}). Use a whole copy or another.") from error


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """A checkpoint that `PanoRunner` wrote, which is a pickle, or a model file in that form. Both are upgraded."""
    path = SHIPPED.get(str(path), path)
    if str(path).endswith(SUFFIX):
        method, spec, weights, commits = read_model_file(Path(path))
        state = {f"network.{name}": weight for name, weight in weights.items()}
        return {"meta": {"panoomni": {"method": method, "spec": spec, "commits": commits}}, "state_dict": state}
    checkpoint = unpickle_checkpoint(path)
    notes = checkpoint.get("meta", {}).get("panoomni") if isinstance(checkpoint, dict) else None
    if notes is None:
        raise PanoOmniError(f"{path} is not a panoomni checkpoint. Use one that `panoomni train` wrote.")
    if notes["format_version"] > FORMAT_VERSION:
        raise PanoOmniError(f"{path} has format version {notes['format_version']}, which is newer. Upgrade panoomni.")
    return upgrade_checkpoint(checkpoint)


def keeps_settings(stored: Any, own: Any) -> bool:
    """Whether the settings `own` have every value of those `stored`. A later release may have added more."""
    if isinstance(stored, dict) and isinstance(own, dict):
        return all(keeps_settings(value, own.get(key)) for key, value in stored.items() if key not in _TRAINING_ONLY)
    return stored == own


def stored_spec(checkpoint: dict[str, Any], path: str | Path) -> dict[str, Any]:
    """The spec of the network in a checkpoint that was read from `path`."""
    if "spec" not in checkpoint["meta"]["panoomni"]:
        raise PanoOmniError(f"{path} holds a stock mmdet3d detector. Use the config that is saved in its work_dir.")
    return checkpoint["meta"]["panoomni"]["spec"]


def compare_specs(checkpoint: dict[str, Any], network: Network, parts: Collection[str], path: str, remedy: str) -> None:
    """Refuse the file `path` if it has other classes or commits. Warn of other settings of `parts` that differ."""
    stored, own = stored_spec(checkpoint, path), json.loads(json.dumps(network.spec))
    for name, commit in frozen_commits(network).items():
        if (trained_on := checkpoint["meta"]["panoomni"].get("commits", {}).get(name, commit)) != commit:
            raise PanoOmniError(
                f"{path} was trained on another revision of '{name}' than this machine has. In the config, name it "
                f"'{at_commit(name, trained_on)}'."
            )
    trained_for, wanted_for = (spec.get("detector", {}).get("classes") for spec in (stored, own))
    if trained_for and wanted_for and trained_for != wanted_for and set(parts) - {"depth", "geometry"}:
        raise PanoOmniError(f"{path} has the classes {trained_for}, but the config has {wanted_for}. {remedy}")
    for part in parts:
        for key, value in (stored.get(part) or {}).items():
            wanted = own[part].get(key)  # a sub-config is None until its weights are trained
            if not keeps_settings(value, wanted) and not (value is None and isinstance(wanted, dict)):
                message = f"{path} was trained with model.{part}.{key}={value!r}, unlike this config's {wanted!r}."
                print_log(message, "current", logging.WARNING)


def load_whole(detector: Any, checkpoint: dict[str, Any], path: str, fresh: Collection[str] = ()) -> None:
    """Load every weight of a `StagedDetector` from the checkpoint that was read from `path`, or refuse.

    Any of the parts `fresh` that the checkpoint lacks keeps its weights, which are added to `checkpoint`.
    """
    network, weights = detector.network, checkpoint["state_dict"]
    parts = dict(network.named_children())
    compare_specs(checkpoint, network, parts, path, USE_SAVED_CONFIG)
    for name in parts.keys() & set(fresh):
        keep_if_absent(weights, f"network.{name}.", parts[name])
    check_weights(detector, weights, path, USE_SAVED_CONFIG)
    detector.load_state_dict(weights)


def _part_weights(checkpoint: dict[str, Any], name: str) -> dict[str, Any]:
    prefix = f"network.{name}."
    return {key.removeprefix(prefix): one for key, one in checkpoint["state_dict"].items() if key.startswith(prefix)}


def _load_trained(network: Network, name: str, weights: dict[str, Any], path: str, setting: str) -> None:
    remedy = f"Give {setting} a file whose part '{name}' is of this config's type and size, and is trained."
    if not weights:
        raise PanoOmniError(f"The part '{name}' in {path} is untrained or absent. {remedy}")
    check_weights(network.part(name), weights, path, remedy)
    network.part(name).load_state_dict(weights)
    print_log(f"The part '{name}' is from {path}", "current")


def load_part(network: Network, name: str, path: str, setting: str) -> None:
    """Load the part `name` alone from a checkpoint or model file, which the config's `setting` named."""
    network.part(name)
    checkpoint = read_checkpoint(path)
    compare_specs(checkpoint, network, [name], path, f"Give {setting} a file with this config's.")
    _load_trained(network, name, _part_weights(checkpoint, name), path, setting)


def start_part(network: Network, name: str, path: str, setting: str) -> None:
    """As `load_part`, for a part of OmniAct3D's chain that is trained further. Its classes and settings may differ."""
    checkpoint = read_checkpoint(path)
    compare_specs(checkpoint, network, (), path, "")
    weights = _part_weights(checkpoint, name)
    if name == "aghe" and "class_codes" in weights:  # the one weight of the chain that depends on the classes
        before = stored_spec(checkpoint, path)["detector"]["classes"]
        weights["class_codes"] = rows_by_name(weights["class_codes"], before, network.classes)
    _load_trained(network, name, weights, path, setting)


def load_depth_weights(network: PanoGSDetNetwork, path: str) -> None:
    """Load the depth network from a model file, or from a checkpoint of PanoFormer's authors."""
    if path in SHIPPED or path.endswith(SUFFIX):
        load_part(network, "depth", path, "model.depth_from")
        return
    try:
        source = dict(torch.load(path, "cpu", weights_only=True))  # a download must not run code
    except FileNotFoundError as error:
        raise PanoOmniError(f"model.depth_from names {path}, which does not exist. Check the path.") from error
    except Exception as error:  # a damaged pickle can raise anything
        raise PanoOmniError(
            f"{path} is not a whole file of PanoFormer's weights. If `panoomni train` wrote it, give "
            f"model.depth_from the {SUFFIX} file beside it."
        ) from error
    own = network.part("depth").state_dict()
    named = ((str(name).removeprefix("module."), weight) for name, weight in source.items())
    weights = {name: weight for name, weight in named if name in own}
    _load_trained(network, "depth", weights, path, "model.depth_from")
