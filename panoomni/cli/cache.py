"""`panoomni cache`: WildDet3D's features, planned in the training environment and computed in its own."""

import argparse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from panoomni.errors import PanoOmniError
from panoomni.stack.configs import load_config

if TYPE_CHECKING:
    from panoomni.apis.cache_plan import PlannedImage

_SPLITS = ("train", "val", "test")


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the cache command."""
    steps = parser.add_subparsers(required=True, metavar="STEP")
    plan = steps.add_parser("plan", help="in the training environment: list the panoramas that a config will ask for")
    plan.add_argument("config", type=Path)
    plan.add_argument("plan", type=Path, help="the JSON file to write")
    plan.add_argument("--splits", nargs="+", choices=_SPLITS, default=_SPLITS, help="(default: all)")
    plan.add_argument("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE", help="as for `panoomni train`")
    plan.set_defaults(run=_plan)
    fill = steps.add_parser("fill", help="in WildDet3D's environment: compute what the cache lacks of a plan")
    fill.add_argument("plan", type=Path)
    fill.add_argument("--device", metavar="D", help="cpu, cuda, cuda:1, ... (default: cuda if there is one)")
    fill.add_argument("--share", nargs=2, type=int, default=(1, 1), metavar=("I", "N"), help="do the I-th of N shares")
    fill.set_defaults(run=_fill)


def _image(dataset: Any, index: int) -> "PlannedImage":
    from panoomni.apis.cache_plan import PlannedImage
    from panoomni.geometry.structures import Panorama

    info, packed = dataset.get_data_info(index), dataset[index]
    panorama = Panorama(packed["inputs"]["img"].flip(0), packed["data_samples"].erp_camera)  # from BGR
    return PlannedImage.of(panorama, info["img_path"], info["mask_path"], info.get("level_from_camera"))


def _images(datasets: list[Any]) -> Iterator["PlannedImage"]:
    from tqdm import tqdm

    for dataset in datasets:
        with ThreadPoolExecutor(4) as pool:
            images = pool.map(partial(_image, dataset), range(len(dataset)))
            yield from tqdm(images, total=len(dataset), unit="panorama", disable=None)


def _plan(args: argparse.Namespace) -> int:
    cfg = load_config(args.config, args.cfg_options).to_dict()
    from mmengine.registry import DATASETS, init_default_scope

    from panoomni.apis.cache_plan import write_plan
    from panoomni.models.frozen.cache import FeatureCache

    model = cfg.get("model", {})
    detector = dict(model.get("detector", {}))
    if detector.pop("type", None) != "WildDet3D":
        raise PanoOmniError(f"The detector of {args.config} is not WildDet3D. Any other fills its cache as it trains.")
    if model.get("cache") is None:
        raise PanoOmniError(f"{args.config} has no cache. Set model.cache to dict(max_gb=...).")
    init_default_scope("mmdet3d")
    splits = [split for split in args.splits if cfg.get(f"{split}_dataloader")]
    datasets = [DATASETS.build(cfg[f"{split}_dataloader"]["dataset"]) for split in splits]
    if not datasets:
        raise PanoOmniError(f"{args.config} has no dataloader for {', '.join(args.splits)}. Choose other --splits.")
    if "train" in splits and datasets[splits.index("train")].get_data_info(0).get("variant") is None:
        raise PanoOmniError("A plan needs fixed variants of each image. Set train_dataloader.dataset.variants to 2.")
    detector.setdefault("classes", datasets[0].metainfo["classes"])
    count = write_plan(args.plan, detector, FeatureCache(**model["cache"]), _images(datasets))
    print(f"Planned {count} panoramas. In WildDet3D's environment, run: panoomni cache fill {args.plan}")
    return 0


def _fill(args: argparse.Namespace) -> int:
    from panoomni.apis.cache_plan import fill_cache
    from panoomni.apis.inference import choose_device

    index, count = args.share
    if not 1 <= index <= count:
        raise PanoOmniError(f"There is no share {index} of {count}. Count from 1, as in --share 1 4.")
    computed, total = fill_cache(args.plan, choose_device(args.device), slice(index - 1, None, count))
    print(f"The cache holds all {total} panoramas, of which {computed} are new.")
    return 0
