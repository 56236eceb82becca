"""WildDet3D's weights, read as tensors only and loaded whole or not at all."""

import hashlib
import pickle
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from panoomni.errors import PanoOmniError
from panoomni.models.omniact3d.wilddet3d.checkout import WEIGHTS_VARIABLE, find_weights

_REMEDY = f"Set {WEIGHTS_VARIABLE} to a whole copy of weights that WildDet3D released."


class Weights:
    """The tensors in the file `path`. It is mapped into memory, so those that are not used cost none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            stored = torch.load(str(path), "cpu", weights_only=True, mmap=True)
        except pickle.UnpicklingError as error:
            raise PanoOmniError(
                f"{path} holds objects other than tensors, and reading those can run code. If you trust it, load it "
                f"yourself, save its 'state_dict' alone with torch.save, and set {WEIGHTS_VARIABLE} to the new file."
            ) from error
        except Exception as error:  # a damaged archive can raise anything
            raise PanoOmniError(f"{path} is damaged, or is not a file of weights. {_REMEDY}") from error
        state = stored.get("state_dict", stored) if isinstance(stored, dict) else None
        if not isinstance(state, dict) or not all(isinstance(one, Tensor) for one in state.values()):
            raise PanoOmniError(f"{path} holds no state_dict. {_REMEDY}")
        self._tensors: dict[str, Tensor] = {str(name).removeprefix("model."): one for name, one in state.items()}

    @cached_property
    def digest(self) -> str:
        """A hash of the names and values, whichever torch wrote or read them."""
        content = hashlib.sha256()
        for name, tensor in sorted(self._tensors.items()):
            content.update(name.encode())
            content.update(tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        return content.hexdigest()

    def take(self, prefix: str, shapes: Mapping[str, Sequence[int]]) -> dict[str, Tensor]:
        """The tensors named `prefix` and then a key of `shapes`, which they must have. Reals come as float32."""
        for name, shape in shapes.items():
            if (tensor := self._tensors.get(prefix + name)) is None:
                raise PanoOmniError(f"{self.path} lacks {prefix}{name}, which would be random. {_REMEDY}")
            if tensor.shape != tuple(shape):
                raise PanoOmniError(
                    f"{self.path} has {prefix}{name} as {tuple(tensor.shape)}, not {tuple(shape)}. {_REMEDY}"
                )
        found = {name: self._tensors[prefix + name].detach() for name in shapes}
        return {name: one.float() if one.is_floating_point() else one for name, one in found.items()}

    def load_into(self, module: nn.Module, prefix: str = "") -> None:
        """Give `module` every tensor under `prefix`, which must be exactly its own, and freeze it."""
        shapes = {name: one.shape for name, one in module.state_dict().items()}
        for name in self._tensors:
            if name.startswith(prefix) and name.removeprefix(prefix) not in shapes:
                raise PanoOmniError(f"{self.path} has {name}, for which the checkout's network has no place. {_REMEDY}")
        module.load_state_dict(self.take(prefix, shapes), assign=True)
        module.eval().requires_grad_(False)


_read = cache(Weights)


def load_weights() -> Weights:
    """The one shared copy of the weights that the environment names."""
    return _read(find_weights())
