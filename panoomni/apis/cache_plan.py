"""Filling the feature cache from WildDet3D's own environment, which has no mmdet3d and so cannot read a config.

The training environment writes a plan that lists each image with the hash of its pixels there. Features are stored
under that hash, so they are found even if the two environments decode a JPEG a little differently.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from panoomni.data.stored_panorama import StoredPanorama
from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.cache import FeatureCache
from panoomni.models.omniact3d.wilddet3d.checkout import WEIGHTS_VARIABLE
from panoomni.models.omniact3d.wilddet3d.detector import CACHE_KIND, WildDet3D
from panoomni.models.omniact3d.wilddet3d.weights import load_weights
from panoomni.paths import atomic_write

FORMAT_VERSION = 2
_PLAN_AGAIN = "Run `panoomni cache plan` again."


def _hash_files(*paths: str | None) -> str:
    return hashlib.sha256(b"".join(Path(path).read_bytes() for path in paths if path)).hexdigest()


@dataclass(frozen=True)
class PlannedImage:
    """How to make one panorama again from its files, with hashes of those and of its pixels in training."""

    img_path: str
    mask_path: str | None
    mirrored: bool
    files_digest: str
    panorama_digest: str
    # A plan of version 1 has neither of these, as its images are level.
    lat_range_deg: Sequence[float] = (-90, 90)
    level_from_camera: Sequence[Sequence[float]] | None = None

    @classmethod
    def of(
        cls,
        panorama: Panorama,
        img_path: str,
        mask_path: str | None,
        level_from_camera: Sequence[Sequence[float]] | None = None,
    ) -> "PlannedImage":
        """The recipe of `panorama`, which a dataset's pipeline made from these files."""
        image, mask = str(Path(img_path).resolve()), mask_path and str(Path(mask_path).resolve())
        limits_deg = (panorama.camera.lat_min_deg, panorama.camera.lat_max_deg)
        planned = cls(image, mask, False, _hash_files(image, mask), panorama.digest, limits_deg, level_from_camera)
        plain = planned.read()
        if torch.equal(plain, panorama.image):
            return planned
        if torch.equal(plain.flip(-1), panorama.image):
            return replace(planned, mirrored=True)
        raise PanoOmniError(
            f"The pipeline does more to {img_path} than mirror it, which cannot be planned. Keep only LoadERPImage, "
            "ERPRandomMirror and PackERPInputs in it."
        )

    def read(self) -> torch.Tensor:
        """The image (3, H, W) uint8 RGB."""
        stored = StoredPanorama(
            self.img_path, None, ERPCamera(*self.lat_range_deg), self.mask_path, self.level_from_camera
        )
        image = torch.from_numpy(stored.read()).permute(2, 0, 1)
        return image.flip(-1) if self.mirrored else image


def write_plan(path: Path, detector: Mapping[str, Any], cache: FeatureCache, images: Iterable[PlannedImage]) -> int:
    """Write the plan for a `WildDet3D` with the arguments `detector`. Returns the number of distinct images."""
    WildDet3D(**detector)  # bad arguments and missing weights are refused before the images are read
    plan = {
        "format_version": FORMAT_VERSION,
        "weights_digest": load_weights().digest,
        "detector": detector,
        "cache": {"directory": str(cache.directory.resolve()), "max_gb": cache.max_gb},
    }
    distinct = {planned.panorama_digest: asdict(planned) for planned in images}
    with atomic_write(path) as unfinished:
        unfinished.write_text(json.dumps(plan | {"pictures": list(distinct.values())}), encoding="utf-8")
    return len(distinct)


def _read_plan(path: Path) -> tuple[WildDet3D, FeatureCache, list[PlannedImage]]:
    try:
        plan = json.loads(path.read_bytes())
        if plan["format_version"] not in (1, FORMAT_VERSION):
            raise PanoOmniError(f"{path} is from another release. Install the same panoomni in both environments.")
        parts = (
            WildDet3D(**plan["detector"]),
            FeatureCache(**plan["cache"]),
            [PlannedImage(**one) for one in plan["pictures"]],
        )
        digest = plan["weights_digest"]
    except FileNotFoundError as error:
        raise PanoOmniError(f"{path} does not exist. Write it with `panoomni cache plan`.") from error
    except (KeyError, TypeError, ValueError) as error:
        raise PanoOmniError(f"{path} is not a whole plan. {_PLAN_AGAIN}") from error
    if digest != (weights := load_weights()).digest:
        raise PanoOmniError(
            f"{path} was planned with other weights than {weights.path}. Set {WEIGHTS_VARIABLE} to the same file in "
            "both environments."
        )
    return parts


def fill_cache(path: Path, device: torch.device, share: slice = slice(None)) -> tuple[int, int]:
    """Store what the cache lacks of a `share` of a plan's images. Returns how many it computed, and of how many."""
    detector, cache, images = _read_plan(path)
    cache.expected_images, computed = len(images), []

    def compute(planned: PlannedImage) -> dict[str, torch.Tensor]:
        if _hash_files(planned.img_path, planned.mask_path) != planned.files_digest:
            raise PanoOmniError(f"{planned.img_path} or its mask has changed since the plan. {_PLAN_AGAIN}")
        computed.append(planned)
        return detector.run_branches(Panorama(planned.read().to(device), ERPCamera()))  # only the head needs a camera

    for planned in tqdm(images[share], unit="panorama", disable=None):
        key = detector.cache_key(planned.panorama_digest)
        cache.get_or_compute(CACHE_KIND, key, partial(compute, planned), torch.device("cpu"), rounds=False)
        if cache.full:
            raise PanoOmniError(f"The cache is too small for this plan. Raise model.cache.max_gb. {_PLAN_AGAIN}")
    return len(computed), len(images[share])
