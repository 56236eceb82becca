"""Loading a frozen Hugging Face network, whole or not at all."""

import hashlib
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from panoomni.errors import PanoOmniError

DEFAULT_DETECTOR_2D = "facebook/detr-resnet-50"
DEFAULT_ENCODER = "facebook/dinov2-small"


class Pretrained:
    """A frozen network with its image processor.

    It is not an `nn.Module`, so it stays out of its owner's checkpoints, optimiser, initialisation and train mode.
    """

    def __init__(self, name: str, auto_class: str) -> None:
        import transformers

        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # what matters in its loading report is checked below
        transformers.logging.disable_progress_bar()
        try:
            self.network, report = getattr(transformers, auto_class).from_pretrained(
                name, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
            self.processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        except Exception as error:  # the hub, HTTP, JSON and safetensors layers share no base class
            raise PanoOmniError(
                f"Cannot load the pretrained model '{name}': {str(error).strip().partition(chr(10))[0]}\n"
                "Check the name and the connection to huggingface.co. With no connection, copy ~/.cache/huggingface "
                "from a machine that has the model, or give the path of a folder that holds it in place of the name."
            ) from error
        finally:
            transformers.logging.set_verbosity(verbosity)
        if missing := sorted(report["missing_keys"]):
            raise PanoOmniError(
                f"The pretrained model '{name}' lacks {len(missing)} weights, such as {missing[0]}, which would be "
                "random. Name a complete model of this kind."
            )
        self.network.eval().requires_grad_(False)

    @cached_property
    def digest(self) -> str:
        """A hash of the weights."""
        content = hashlib.sha256()
        for _, weight in sorted(self.network.state_dict().items()):
            content.update(weight.float().contiguous().cpu().numpy().data)
        return content.hexdigest()

    def normalise(self, pictures: Tensor) -> Tensor:
        """RGB pictures (B, 3, H, W) from 0 to 1, as the network expects them. Moves the network to their device."""
        if self.network.device != pictures.device:
            self.network.to(pictures.device)
        if not self.processor.do_normalize:
            return pictures
        mean, std = pictures.new_tensor([self.processor.image_mean, self.processor.image_std])[..., None, None]
        return (pictures - mean) / std

    def __deepcopy__(self, memo: dict[int, Any]) -> "Pretrained":
        return self


@cache
def load_pretrained(name: str, auto_class: str) -> Pretrained:
    """The one shared copy of the model `name`, a hub name or a folder, built by `transformers.<auto_class>`."""
    with torch.random.fork_rng(devices=[]):  # a seeded run must not depend on whether the model was already loaded
        return Pretrained(name, auto_class)
