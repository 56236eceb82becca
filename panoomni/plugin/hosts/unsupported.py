"""Telling the user what to replace when a host that assumes a pinhole camera is given a panorama."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from mmdet3d.models import DfM, ImVoxelNet
from mmdet3d.models.dense_heads import BaseMono3DDenseHead
from torch import nn

from panoomni.errors import PanoOmniError
from panoomni.plugin.hosts.inputs import samples_of_call
from panoomni.plugin.hosts.pinhole import PinholeViews

_REPLACEMENTS = {"FCOSMono3DHead": "ERPFCOSMono3DHead", "PGDHead": "ERPPGDHead", "ImVoxelNet": "ERPImVoxelNet"}
_CALIBRATION = ("cam2img", "ori_cam2img", "lidar2img", "lidar2cam", "cam2lidar", "depth2img", "num_views")


def _stock_pinhole_parts(module: nn.Module) -> Iterator[nn.Module]:
    """A subclass from elsewhere may have replaced the projection, so only mmdet3d's own classes count."""
    if isinstance(module, BaseMono3DDenseHead | ImVoxelNet | DfM) and type(module).__module__.startswith("mmdet3d."):
        yield module
    elif not isinstance(module, PinholeViews):
        for child in module.children():
            yield from _stock_pinhole_parts(child)


def _refusal(name: str, needs: str = "a pinhole camera's calibration") -> PanoOmniError:
    replace = (
        f"Replace type='{name}' with type='{_REPLACEMENTS[name]}'"
        if name in _REPLACEMENTS
        else "Replace its projection with the sample's `erp_camera`"
    )
    return PanoOmniError(
        f"{name} needs {needs}, which a panorama does not have. {replace}. Or run it unchanged on pinhole views: set "
        "model = dict(type='PinholeViews', detector=HOST), with multi_view=True if it takes several cameras, and "
        "replace PackERPInputs with PackPinholeViews. See docs/plug-in.md."
    )


def _forward(host: nn.Module, *args: Any, **kwargs: Any) -> Any:
    is_panorama = any("erp_camera" in sample for sample in samples_of_call(args, kwargs))
    if is_panorama and (part := next(_stock_pinhole_parts(host), None)) is not None:
        raise _refusal(type(part).__name__)
    try:
        return type(host).forward(host, *args, **kwargs)
    except (KeyError, AttributeError) as error:
        missing = error.name if isinstance(error, AttributeError) else next(iter(error.args), None)
        if not is_panorama or isinstance(host, PinholeViews):
            raise
        if missing in _CALIBRATION:
            raise _refusal(type(host).__name__, f"`{missing}`") from error
        if missing == "_gt_instances":
            raise _refusal(type(host).__name__, "labels in a pinhole image") from error
        raise


def explain_pinhole_host(host: nn.Module) -> None:
    """From now on, if `host` wants a pinhole camera and gets a panorama, its error says what to replace."""
    host.forward = partial(_forward, host)
