"""ERGA-Ray as the last of a host's necks."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from mmdet.models import BaseDetector
from mmdet3d.registry import MODELS
from torch import Tensor, nn

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.models.omniact3d import ERGARay
from panoomni.plugin.hosts.inputs import cameras_of_call
from panoomni.plugin.hosts.weights import keep_if_absent, move_keys

_EXAMPLE = "dict(type='ERGARay', in_channels=256, lat_range_deg=(-90, 90), image_size=(512, 1024))"


class ERGARayNeck(nn.Module):
    """`ERGARay` on each level of a feature pyramid. Untrained, it is the identity. The host's own losses train it.

    Args:
        in_channels: The channels of every level, or of each. Levels with equal channels share weights.
        lat_range_deg: The latitudes of the image's bottom and top edges.
        image_size: The height and width in pixels of the image that the host's backbone reads.
        **adapter: Those of `ERGARay`.
    """

    def __init__(
        self,
        in_channels: int | Sequence[int],
        lat_range_deg: Sequence[float],
        image_size: Sequence[int],
        **adapter: Any,
    ) -> None:
        super().__init__()
        self.camera, self.image_size = ERPCamera(*lat_range_deg), tuple(image_size)
        widths = dict.fromkeys([in_channels] if isinstance(in_channels, int) else in_channels)
        self.adapters = nn.ModuleDict({str(channels): ERGARay(channels, **adapter) for channels in widths})

    def _adapt(self, level: Tensor) -> Tensor:
        (channels, rows, columns), (height, width) = level.shape[1:], self.image_size
        if str(channels) not in self.adapters:
            raise PanoOmniError(f"A feature level has {channels} channels. Add that to ERGARay's in_channels.")
        strides = range(max(width // (columns + 1), 1), width // max(columns - 1, 1) + 1)
        rounded = {(cut(height / one), cut(width / one)) for one in strides for cut in (math.floor, math.ceil)}
        if (rows, columns) not in rounded:
            raise PanoOmniError(
                f"Features of {columns} x {rows} are not those of a panorama of {width} x {height}, ERGARay's "
                "image_size. The picture was padded, or has another size. Give ERPResize the same image_size."
            )
        return self.adapters[str(channels)](level, self.camera)

    def forward(self, levels: Tensor | Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
        """The adapted levels, each (B, C, rows, columns) as it came. One tensor gives one tensor."""
        return self._adapt(levels) if isinstance(levels, Tensor) else tuple(map(self._adapt, levels))


@MODELS.register_module("ERGARay")
def build_erga_ray(**settings: Any) -> nn.Module:
    """Given the image that it will see, a neck. Otherwise the adapter, to which OmniAct3D passes each camera."""
    given = {"lat_range_deg", "image_size"} & set(settings)
    if len(given) == 1:
        raise PanoOmniError(f"As a neck, ERGARay needs both lat_range_deg and image_size, as in {_EXAMPLE}.")
    return ERGARayNeck(**settings) if given else ERGARay(**settings)


def _check_latitudes(host: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], *, ours: ERPCamera) -> None:
    for camera in cameras_of_call(args, kwargs):
        if max(abs(a - b) for a, b in zip(camera.lat_limits_rad, ours.lat_limits_rad, strict=True)) > 1e-4:
            raise PanoOmniError(
                f"A panorama spans the latitudes {camera.lat_min_deg:g} to {camera.lat_max_deg:g}, but ERGARay's "
                f"lat_range_deg is {ours.lat_min_deg:g} to {ours.lat_max_deg:g}. Set it to the dataset's."
            )


def _accept_stock_neck(host: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any, name: str) -> None:
    necks, prefix = getattr(host, name), f"{prefix}{name}."
    places = [f"{prefix}{place}".rstrip(".") + "." for place, one in necks.named_modules() if type(one) is ERGARayNeck]
    if any(key.startswith(tuple(places)) for key in state):
        return
    if isinstance(necks, nn.Sequential) and len(necks) == 2 and places == [f"{prefix}1."]:
        move_keys(state, prefix, f"{prefix}0.")
    for place in places:
        keep_if_absent(state, place, necks.get_submodule(place.removeprefix(prefix).rstrip(".")))


def _adopt(host: nn.Module, name: str, necks: nn.Module | None) -> None:
    """A neck is called with features alone, so its host must check the samples and rename a stock neck's weights."""
    if not isinstance(host, BaseDetector) or necks is None or "neck" not in name:
        return
    parts = list(necks) if isinstance(necks, nn.Sequential) else [necks]
    if any(isinstance(part, ERGARay) for part in parts):
        raise PanoOmniError(f"As a neck, ERGARay must be told of the image, as in {_EXAMPLE}.")
    ours = [part for part in parts if isinstance(part, ERGARayNeck)]
    for neck in ours:
        host.register_forward_pre_hook(partial(_check_latitudes, ours=neck.camera), with_kwargs=True)
    if ours:
        host._register_load_state_dict_pre_hook(partial(_accept_stock_neck, name=name), with_module=True)


# The one moment at which a module can learn of its parent, with no change to the parent's class.
nn.modules.module.register_module_module_registration_hook(_adopt)
