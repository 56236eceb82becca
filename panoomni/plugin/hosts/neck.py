"""ERGA-Ray as the last of a host's necks."""

import inspect
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from mmdet.models import BaseDetector
from mmdet3d.registry import MODELS
from torch import Tensor, nn

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.models.migrations import drop_flags
from panoomni.models.model_file import build_part
from panoomni.models.network import ready_to_build
from panoomni.models.omniact3d import ERGARay
from panoomni.plugin.hosts.inputs import cameras_of_call
from panoomni.plugin.hosts.unsupported import explain_pinhole_host
from panoomni.plugin.hosts.weights import keep_if_absent, move_keys

_EXAMPLE = "dict(type='ERGARay', in_channels=256, lat_range_deg=(-90, 90), image_size=(512, 1024))"


def _adapter(channels: int, settings: Mapping[str, Any]) -> nn.Module:
    return build_part(ready_to_build({"type": "ERGARay", "in_channels": channels, **settings}))


class ERGARayNeck(nn.Module):
    """`ERGARay` on each level of a feature pyramid. It starts as the identity, and the host's losses train it.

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
        self.adapters = nn.ModuleDict({str(channels): _adapter(channels, adapter) for channels in widths})

    def _adapt(self, level: Tensor) -> Tensor:
        (channels, rows, columns), (height, width) = level.shape[1:], self.image_size
        if str(channels) not in self.adapters:
            raise PanoOmniError(f"A feature level has {channels} channels. Add that to ERGARay's in_channels.")
        strides = range(max(width // (columns + 1), 1), width // max(columns - 1, 1) + 1)
        rounded = {(cut(height / one), cut(width / one)) for one in strides for cut in (math.floor, math.ceil)}
        if (rows, columns) not in rounded:
            raise PanoOmniError(
                f"Features of {columns} x {rows} are not those of a panorama of {width} x {height}, ERGARay's "
                "image_size. The image was padded, or has another size. Give ERPResize the same image_size."
            )
        return self.adapters[str(channels)](level, self.camera)

    def forward(self, levels: Tensor | Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
        """Adapt each level.

        Args:
            levels: One map (B, C, rows, columns) on the panorama's grid, or several.

        Returns:
            The maps in the form and shapes in which they came.
        """
        return self._adapt(levels) if isinstance(levels, Tensor) else tuple(map(self._adapt, levels))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        drop_flags(state_dict, prefix)
        keep_if_absent(state_dict, prefix, self)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _check_latitudes(_: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], *, expected: ERPCamera) -> None:
    for camera in cameras_of_call(args, kwargs):
        if max(abs(a - b) for a, b in zip(camera.lat_limits_rad, expected.lat_limits_rad, strict=True)) > 1e-4:
            raise PanoOmniError(
                f"A panorama spans the latitudes {camera.lat_min_deg:g} to {camera.lat_max_deg:g}, but ERGARay's "
                f"lat_range_deg is {expected.lat_min_deg:g} to {expected.lat_max_deg:g}. Set it to the dataset's."
            )


def _rename_stock_neck(host: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, necks in host.named_children():
        is_after_stock_neck = isinstance(necks, nn.Sequential) and len(necks) == 2 and type(necks[1]) is ERGARayNeck
        if is_after_stock_neck and not any(key.startswith(f"{prefix}{name}.1.adapters.") for key in state):
            move_keys(state, f"{prefix}{name}.", f"{prefix}{name}.0.")


def _needs_camera(_: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    if len(args) + len(kwargs) < 2:
        raise PanoOmniError(f"As a neck, ERGARay must be told of the image, as in {_EXAMPLE}.")


def _host_being_built() -> BaseDetector | None:
    """The detector whose constructor is building this neck. mmengine's registry passes a module no parent."""
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "__init__" and isinstance(frame.f_locals.get("self"), BaseDetector)):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


@MODELS.register_module("ERGARay")
def build_erga_ray(**settings: Any) -> nn.Module:
    """Given the image that it will see, a neck. Otherwise the adapter, to which OmniAct3D passes each camera.

    A neck is called with features alone, so two hooks on its own host check the samples and accept a stock neck's
    weights.
    """
    given = {"lat_range_deg", "image_size"} & set(settings)
    if len(given) == 1:
        raise PanoOmniError(f"As a neck, ERGARay needs both lat_range_deg and image_size, as in {_EXAMPLE}.")
    if not given:
        (adapter := ERGARay(**settings)).register_forward_pre_hook(_needs_camera, with_kwargs=True)
        return adapter
    neck = ERGARayNeck(**settings)
    if host := _host_being_built():
        host.register_forward_pre_hook(partial(_check_latitudes, expected=neck.camera), with_kwargs=True)
        host._register_load_state_dict_pre_hook(_rename_stock_neck, with_module=True)
        explain_pinhole_host(host)
    return neck
