"""Reading training checkpoints. docs/formats.md describes them."""

import logging
from pathlib import Path
from typing import Any

import torch
from mmengine.logging import print_log

from panoomni.errors import PanoOmniError
from panoomni.models.model_file import SHIPPED, SUFFIX, check_weights, read_model_file
from panoomni.models.panogsdet import PanoGSDetNetwork

FORMAT_VERSION = 1


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """A checkpoint that `PanoRunner` wrote, or a model file in the same form. A checkpoint is a pickle."""
    path = SHIPPED.get(str(path), path)
    if str(path).endswith(SUFFIX):
        _, spec, weights = read_model_file(Path(path))
        state = {f"network.{name}": weight for name, weight in weights.items()}
        return {"meta": {"panoomni": {"spec": spec}}, "state_dict": state}
    try:
        checkpoint = torch.load(path, "cpu", weights_only=False)  # mmengine 0.10 cannot, from torch 2.6 on
    except FileNotFoundError as error:
        raise PanoOmniError(
            f"The checkpoint {path} does not exist. Training leaves best.pth in its work_dir."
        ) from error
    except Exception as error:  # a damaged pickle can raise anything
        reason = str(error).partition(". ")[0]
        raise PanoOmniError(f"The checkpoint {path} is damaged ({reason}). Use a whole copy or another.") from error
    ours = checkpoint.get("meta", {}).get("panoomni") if isinstance(checkpoint, dict) else None
    if ours is None:
        raise PanoOmniError(f"{path} is not a panoomni checkpoint. Use one that `panoomni train` wrote.")
    if ours["format_version"] > FORMAT_VERSION:
        raise PanoOmniError(f"{path} has format version {ours['format_version']}, which is newer. Upgrade panoomni.")
    return checkpoint


def load_depth_weights(network: PanoGSDetNetwork, path: str) -> None:
    """Load the depth network from a model file, or from a checkpoint of PanoFormer's authors."""
    remedy = "Give model.depth_from a file whose depth network is of this config's type and size, and is trained."
    if path in SHIPPED or path.endswith(SUFFIX):
        checkpoint, prefix = read_checkpoint(path), "network.depth."
        state = checkpoint["state_dict"]
        weights = {name.removeprefix(prefix): weight for name, weight in state.items() if name.startswith(prefix)}
        for key, value in checkpoint["meta"]["panoomni"]["spec"].get("depth", {}).items():
            if (wanted := network.spec["depth"].get(key)) != value:
                print_log(f"{path} has model.depth.{key}={value!r}, not {wanted!r}.", "current", logging.WARNING)
    else:
        try:
            theirs = dict(torch.load(path, "cpu", weights_only=True))  # a download must not run code
        except FileNotFoundError as error:
            raise PanoOmniError(f"model.depth_from names {path}, which does not exist. Check the path.") from error
        except Exception as error:  # a damaged pickle can raise anything
            raise PanoOmniError(
                f"{path} is not a whole file of PanoFormer's weights. If `panoomni train` wrote it, give "
                f"model.depth_from the {SUFFIX} file beside it."
            ) from error
        own = network.depth.state_dict()
        named = ((str(name).removeprefix("module."), weight) for name, weight in theirs.items())
        weights = {name: weight for name, weight in named if name in own} | {"trained": torch.tensor(True)}
    check_weights(network.depth, weights, path, remedy)
    if not weights["trained"]:
        raise PanoOmniError(f"The depth network in {path} is untrained. {remedy}")
    network.depth.load_state_dict(weights)
