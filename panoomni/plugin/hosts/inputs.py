"""Whether what a host was given is a whole panorama."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmdet3d.structures import Det3DDataSample

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera


def panorama_camera(meta: Mapping[str, Any]) -> ERPCamera:
    """The camera in a sample's metainfo. Refuses a sample that is no panorama, or that was padded."""
    if "erp_camera" not in meta:
        raise PanoOmniError(
            "This model reads panoramas, but a sample has no `erp_camera`, as a pinhole image would not. Use "
            "ERPDataset, with LoadERPImage first and PackERPInputs last in its pipeline."
        )
    (height, width), padded = meta["img_shape"][:2], meta.get("batch_input_shape")
    if padded is not None and tuple(padded) != (height, width):
        raise PanoOmniError(
            f"A panorama of {width} x {height} was padded to {padded[1]} x {padded[0]}, which moves every ray and "
            "opens the seam. Give ERPResize an image_size that the data preprocessor's pad_size_divisor divides."
        )
    return meta["erp_camera"]


def samples_of_call(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Det3DDataSample]:
    """The samples among the arguments of a detector's `forward`."""
    return (args[1] if len(args) > 1 else kwargs.get("data_samples")) or ()


def cameras_of_call(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[ERPCamera]:
    """`panorama_camera` of each sample among the arguments of a detector's `forward`."""
    return [panorama_camera(sample.metainfo) for sample in samples_of_call(args, kwargs)]
