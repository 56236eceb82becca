"""The mmdet3d layer. A config gets it with `custom_imports = dict(imports=['panoomni.plugin'])`."""

from panoomni.plugin.datasets import (
    ERPDataset,
    PanoMMOccDataset,
    ShapesDataset,
    SmallRoomsDataset,
    SpheriverseDataset,
    Structured3DDataset,
)
from panoomni.plugin.detectors import ERPDataPreprocessor
from panoomni.plugin.hosts import ERGARayNeck, OmniAct3DWrapper, PinholeViews, wrap_convolutions
from panoomni.plugin.indoor_metrics import PanoDepthMetric, PanoIndoorMetric, PanoLayoutMetric
from panoomni.plugin.inferencer import ERPDet3DInferencer
from panoomni.plugin.metrics import PanoNuScenesMetric
from panoomni.plugin.muon import MuonAdamW
from panoomni.plugin.omniact3d import OmniAct3D
from panoomni.plugin.panogsdet import PanoGSDet
from panoomni.plugin.pinhole_views import PackPinholeViews
from panoomni.plugin.report import ReportHook
from panoomni.plugin.runner import PanoRunner
from panoomni.plugin.stages import StagedRunner
from panoomni.plugin.transforms import (
    ERPColourJitter,
    ERPHarshCamera,
    ERPRandomBlackout,
    ERPRandomMirror,
    ERPRandomRoll,
    ERPRandomSoften,
    ERPResize,
    LoadERPImage,
    LoadERPMaps,
    PackERPInputs,
)
from panoomni.plugin.tta import ERPTTALoop
from panoomni.plugin.visualizer import ERPVisualizer

__all__ = [
    "ERGARayNeck",
    "ERPColourJitter",
    "ERPDataPreprocessor",
    "ERPDataset",
    "ERPDet3DInferencer",
    "ERPHarshCamera",
    "ERPRandomBlackout",
    "ERPRandomMirror",
    "ERPRandomRoll",
    "ERPRandomSoften",
    "ERPResize",
    "ERPTTALoop",
    "ERPVisualizer",
    "LoadERPImage",
    "LoadERPMaps",
    "MuonAdamW",
    "OmniAct3D",
    "OmniAct3DWrapper",
    "PackERPInputs",
    "PackPinholeViews",
    "PanoDepthMetric",
    "PanoGSDet",
    "PanoIndoorMetric",
    "PanoLayoutMetric",
    "PanoMMOccDataset",
    "PanoNuScenesMetric",
    "PanoRunner",
    "PinholeViews",
    "ReportHook",
    "ShapesDataset",
    "SmallRoomsDataset",
    "SpheriverseDataset",
    "StagedRunner",
    "Structured3DDataset",
    "wrap_convolutions",
]
