"""Inference on bare pictures, called as mmdet3d's inferencers are."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet3d.registry import INFERENCERS, MODELS
from mmdet3d.structures import Det3DDataSample
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import init_default_scope
from mmengine.runner import load_checkpoint
from numpy.typing import NDArray

from panoomni.cli.experiments import load_config
from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera, camera_for
from panoomni.io.images import read_rgb
from panoomni.io.inputs import list_inputs
from panoomni.io.results import Objects, write_json
from panoomni.models.model_file import SHIPPED, SUFFIX
from panoomni.models.structures import Detections
from panoomni.plugin.checkpoints import load_whole, read_checkpoint, stored_spec
from panoomni.plugin.datasets import innermost_dataset
from panoomni.plugin.detectors import StagedDetector
from panoomni.plugin.from_labels import resolve_from_labels
from panoomni.plugin.samples import from_boxes_3d, to_lidar_boxes
from panoomni.plugin.visualizer import ERPVisualizer
from panoomni.viz.figure import draw_figure, save_figure

_Picture = tuple[str, NDArray[np.uint8], ERPCamera]
_LOADERS = ("LoadERPImage", "LoadERPMaps")
_TEST_CFG = ("score_thr", "nms_iou_thr", "max_boxes", "steady_roll")


def bare_pipeline(dataset: Mapping[str, Any]) -> Compose:
    """The pipeline in a dataset's config, without the steps that read files."""
    return Compose(
        [step for step in dataset.get("pipeline") or [{"type": "PackERPInputs"}] if step["type"] not in _LOADERS]
    )


def bare_sample(name: str, rgb: NDArray[np.uint8], camera: ERPCamera, classes: Sequence[str]) -> dict[str, Any]:
    """What `bare_pipeline` takes for a picture (H, W, 3) that has no labels."""
    none = to_lidar_boxes(torch.zeros(0, 7))
    sample = {"img": rgb[..., ::-1].copy(), "ori_shape": rgb.shape[:2], "img_shape": rgb.shape[:2], "roll_px": 0}
    sample |= {"token": name, "img_path": name, "sample_idx": 0, "erp_camera": camera, "classes": classes}
    sample |= {"gt_bboxes_3d": none, "ignored_bboxes_3d": none, "gt_labels_3d": np.zeros(0, np.int64)}
    return sample | {"unlabelled_regions": np.zeros((0, 4), np.float32), "variant": 0}


def _config_of(weights: str) -> Config:
    """The config that a checkpoint holds, or the least one that fits a model file."""
    checkpoint = read_checkpoint(weights)
    if "cfg" in checkpoint["meta"]:
        cfg = Config.fromstring(checkpoint["meta"]["cfg"], ".py")
        cfg.model.pop("cache", None)
        return cfg
    spec = dict(stored_spec(checkpoint, weights))
    model = {
        "type": "PanoGSDet" if "depth" in spec else "OmniAct3D",
        "test_cfg": {k: spec.pop(k) for k in _TEST_CFG if k in spec},
    }
    model |= {part: spec.pop(part) for part in ("depth", "detector", "erga", "varc", "aghe") if part in spec}
    return Config({"model": model | (spec if "depth" in model else {"refiners": spec})})


@INFERENCERS.register_module()
class ERPDet3DInferencer:
    """Runs any panoramic config, ours or a stock detector's, on pictures that have no info file.

    Args:
        model: A config or its path, or `omniact3d`, `panogsdet` or a model file. With None, the config in `weights`.
        weights: A checkpoint, which is a pickle, or a model file.
        device: By default a GPU if there is one.
        scope: mmengine's default scope.
        palette: Accepted for mmdet3d's sake. Colours are fixed.
    """

    def __init__(
        self,
        model: str | Path | Config | None = None,
        weights: str | Path | None = None,
        device: str | None = None,
        scope: str = "mmdet3d",
        palette: str = "none",
    ) -> None:
        init_default_scope(scope)
        if isinstance(model, str | Path) and (str(model) in SHIPPED or str(model).endswith(SUFFIX)):
            model, weights = None, weights or model
        if weights is None:
            raise PanoOmniError("The inferencer needs weights, or 'omniact3d' or 'panogsdet' for the shipped ones.")
        if model is None:
            cfg = _config_of(str(weights))
        else:
            cfg = copy.deepcopy(model) if isinstance(model, Config) else load_config(Path(model), [])
        cfg.load_from, cfg.model.train_cfg = str(weights), None
        self.cfg = cfg = resolve_from_labels(cfg)
        self.model = revert_sync_batchnorm(MODELS.build(cfg.model))
        dataset = innermost_dataset(cfg.get("test_dataloader") or cfg.get("val_dataloader") or {})
        if isinstance(self.model, StagedDetector):
            load_whole(self.model, read_checkpoint(weights), str(weights))
            self.model.cache, self.classes = None, self.model.network.classes
        else:
            meta = load_checkpoint(self.model, str(weights), "cpu", strict=True).get("meta", {})
            self.classes = tuple((meta.get("dataset_meta") or dataset["metainfo"])["classes"])
        if getattr(self.model, "range_given", False):
            self.model.range_given = False  # a bare picture has no depth map
        self.model.to(device or get_device()).eval()
        self.pipeline = bare_pipeline(dataset)
        self.arrays_seen = 0

    def _pictures(self, inputs: Any, defaults: Mapping[str, Any]) -> Iterator[_Picture]:
        items = inputs if isinstance(inputs, list | tuple) else [inputs]
        items = [{**defaults, **(item if isinstance(item, Mapping) else {"img": item})} for item in items]
        paths = [Path(item["img"]) for item in items if not isinstance(item["img"], np.ndarray)]
        names = {path.resolve(): name for path, name in list_inputs(paths)} if paths else {}
        for item in items:
            given = item["img"]
            for source in (
                [given] if isinstance(given, np.ndarray) else [path for path, _ in list_inputs([Path(given)])]
            ):
                if isinstance(source, Path):
                    name, rgb = str(names[source.resolve()]), read_rgb(source)
                elif source.ndim == 3 and source.shape[2] == 3 and source.dtype == np.uint8:
                    name, rgb, self.arrays_seen = f"{self.arrays_seen:08}", source[..., ::-1], self.arrays_seen + 1
                else:
                    raise PanoOmniError(f"An array is {source.dtype} {source.shape}. Give (H, W, 3) uint8 BGR.")
                yield name, rgb, camera_for(name, rgb.shape[:2], item["lat_range_deg"], item["camera_height_m"])

    @torch.no_grad()
    def _predict(self, pictures: Iterator[_Picture], batch_size: int) -> Iterator[tuple[Det3DDataSample, Any]]:
        while batch := [one for _, one in zip(range(batch_size), pictures, strict=False)]:
            samples = self.model.test_step(
                pseudo_collate([self.pipeline(bare_sample(*one, self.classes)) for one in batch])
            )
            yield from zip(samples, (rgb for _, rgb, _ in batch), strict=True)

    def __call__(
        self,
        inputs: Any,
        batch_size: int = 1,
        return_datasamples: bool = False,
        *,
        out_dir: str | Path = "",
        return_vis: bool = False,
        show: bool = False,
        wait_time: float = 0,
        draw_pred: bool = True,
        pred_score_thr: float = 0.3,
        no_save_vis: bool = False,
        no_save_pred: bool = False,
        print_result: bool = False,
        lat_range_deg: Sequence[float] | None = None,
        camera_height_m: float | None = None,
    ) -> dict[str, list[Any]]:
        """The `predictions`, one for each picture, and with `return_vis` the RGB drawings in `visualization`.

        Args:
            inputs: A path, a folder, a BGR array, a dict with one of those as `img`, or a list of any of them. A dict
                may hold its own `lat_range_deg` and `camera_height_m`.
            return_datasamples: Give `Det3DDataSample`s, in place of the dicts of docs/formats.md.
            out_dir: Write `preds/<name>.json` and `vis/<name>.png` here, named as `panoomni detect` names them.
            pred_score_thr: The least score that is drawn.
            lat_range_deg: The latitudes of the bottom and top edges. A picture that is not 2:1 needs them.
            camera_height_m: Above the ground, if it is known.
        """
        results: dict[str, list[Any]] = {"predictions": [], "visualization": []}
        pictures = self._pictures(inputs, {"lat_range_deg": lat_range_deg, "camera_height_m": camera_height_m})
        for sample, rgb in self._predict(pictures, batch_size):
            pred, camera = sample.pred_instances_3d, sample.erp_camera
            found = Detections(from_boxes_3d(pred.bboxes_3d), pred.scores_3d, pred.labels_3d)
            objects = Objects(found, self.classes, camera, sample.get("has_fronts", True))
            result = objects.to_json()
            results["predictions"].append(sample if return_datasamples else result)
            if out_dir and not no_save_pred:
                write_json(Path(out_dir, "preds", f"{sample.token}.json"), result)
            if return_vis or show or (out_dir and not no_save_vis):
                marks = replace(objects, found=found[(found.scores >= pred_score_thr) & draw_pred]).marks()
                figure = draw_figure(np.ascontiguousarray(rgb), camera, marks)
                if out_dir and not no_save_vis:
                    save_figure(figure, Path(out_dir, "vis", f"{sample.token}.png"))
                if return_vis:
                    results["visualization"].append(np.asarray(figure))
                if show:
                    ERPVisualizer().show(np.asarray(figure), sample.token, wait_time)
        if print_result:
            print(results["predictions"])
        return results
