"""Reading training checkpoints. docs/formats.md describes them."""

from pathlib import Path
from typing import Any

import torch

from panoomni.errors import PanoOmniError
from panoomni.models.model_file import SUFFIX, read_model_file

FORMAT_VERSION = 1


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """A checkpoint that `PanoRunner` wrote, or a model file in the same form. A checkpoint is a pickle."""
    if str(path).endswith(SUFFIX):
        spec, weights = read_model_file(Path(path))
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
