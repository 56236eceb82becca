"""The mmdet3d layer. A config gets it with `custom_imports = dict(imports=['panoomni.plugin'])`."""

from panoomni.plugin.datasets import ERPDataset, ShapesDataset
from panoomni.plugin.detectors import ERPDataPreprocessor, OmniAct3D
from panoomni.plugin.metrics import PanoNuScenesMetric
from panoomni.plugin.runner import PanoRunner
from panoomni.plugin.stages import StagedRunner
from panoomni.plugin.transforms import ERPColourJitter, ERPRandomMirror, ERPRandomRoll, LoadERPImage, PackERPInputs
from panoomni.plugin.visualizer import ERPVisualizer

__all__ = [
    "ERPColourJitter",
    "ERPDataPreprocessor",
    "ERPDataset",
    "ERPRandomMirror",
    "ERPRandomRoll",
    "ERPVisualizer",
    "LoadERPImage",
    "OmniAct3D",
    "PackERPInputs",
    "PanoNuScenesMetric",
    "PanoRunner",
    "ShapesDataset",
    "StagedRunner",
]
