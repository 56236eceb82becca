"""The mmdet3d layer. A config gets it with `custom_imports = dict(imports=['panoomni.plugin'])`."""

from panoomni.plugin.datasets import (
    ERPDataset,
    PanoMMOccDataset,
    ShapesDataset,
    SpheriverseDataset,
    Structured3DDataset,
)
from panoomni.plugin.detectors import ERPDataPreprocessor, OmniAct3D
from panoomni.plugin.metrics import PanoNuScenesMetric
from panoomni.plugin.runner import PanoRunner
from panoomni.plugin.stages import StagedRunner
from panoomni.plugin.transforms import (
    ERPColourJitter,
    ERPRandomMirror,
    ERPRandomRoll,
    LoadERPImage,
    LoadERPMaps,
    PackERPInputs,
)
from panoomni.plugin.visualizer import ERPVisualizer

__all__ = [
    "ERPColourJitter",
    "ERPDataPreprocessor",
    "ERPDataset",
    "ERPRandomMirror",
    "ERPRandomRoll",
    "ERPVisualizer",
    "LoadERPImage",
    "LoadERPMaps",
    "OmniAct3D",
    "PackERPInputs",
    "PanoMMOccDataset",
    "PanoNuScenesMetric",
    "PanoRunner",
    "ShapesDataset",
    "SpheriverseDataset",
    "StagedRunner",
    "Structured3DDataset",
]
