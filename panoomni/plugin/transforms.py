"""Loading, augmenting and packing panoramas. As in mmdet3d, `img` is (H, W, 3) uint8 BGR until it is packed."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet3d.registry import TRANSFORMS
from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes, get_box_type
from mmengine.structures import InstanceData
from torch import Tensor

from panoomni.data.stored_panorama import StoredPanorama
from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import mirror_boxes, turn_boxes
from panoomni.geometry.regions import turn_regions
from panoomni.geometry.structures import UNLABELLED
from panoomni.io.images import read_map
from panoomni.models.frozen.cache import ROLL_STEPS

Sample = dict[str, Any]
_PICTURES = ("img", "depth_map", "semantic_map", "nyu40_map")
_PROVENANCE = ("stored_panorama", "mirrored", "shows_stored_scene")


def _variant(sample: Sample) -> int:
    return int(np.random.randint(2**31)) if sample["variant"] is None else sample["variant"]


def _generator(sample: Sample, variant: int) -> np.random.Generator:
    return np.random.default_rng([variant, zlib.crc32(sample["token"].encode())])


def _move_labels(sample: Sample, boxes: Callable[[Tensor], Tensor], regions: Callable[[Tensor], Tensor]) -> None:
    for key in ("gt_bboxes_3d", "ignored_bboxes_3d"):
        sample[key] = LiDARInstance3DBoxes(boxes(sample[key].tensor))
    sample["unlabelled_regions"] = regions(torch.from_numpy(sample["unlabelled_regions"])).numpy()


@TRANSFORMS.register_module()
class LoadERPImage(BaseTransform):
    """Reads `img_path` as `panoomni detect` does, makes it black wherever `mask_path` is, and levels it if need be."""

    def transform(self, results: Sample) -> Sample:
        files = (results["img_path"], results["ori_shape"], results["erp_camera"], results["mask_path"])
        stored = StoredPanorama(*files, results.get("level_from_camera"))
        image = stored.read()
        cv2.cvtColor(image, cv2.COLOR_RGB2BGR, image)
        results.update(img=image, img_shape=image.shape[:2], roll_px=0, mirrored=False, stored_panorama=stored)
        return results


@TRANSFORMS.register_module()
class LoadERPMaps(BaseTransform):
    """Reads `depth_map` and `semantic_map`, both (H, W). Put it before the roll and the mirror.

    Depth is float32 metres along the ray, and 0 where there is none. Semantics are uint8: the dataset's class indices,
    then the number of classes for background, and `UNLABELLED`. With `semantics=False` they are not read.
    With `nyu40=True` the file's own ids are also kept, as `nyu40_map`, in which any above 40 become 40.
    """

    def __init__(self, semantics: bool = True, nyu40: bool = False) -> None:
        self.semantics, self.nyu40 = semantics, nyu40

    def transform(self, results: Sample) -> Sample:
        if not results["depth_path"] or (self.semantics and not results["semantic_path"]):
            raise PanoOmniError(
                f"{results['img_path']} has no depth and semantic maps. Take LoadERPMaps out of the pipeline."
            )
        depth = read_map(results["depth_path"], results["ori_shape"])
        results["depth_map"] = np.multiply(depth, results["depth_unit_m"], dtype=np.float32)
        if not self.semantics:
            return results
        semantic = read_map(results["semantic_path"], results["ori_shape"])
        ids = results["semantic_ids"]
        label_of = np.full(max(semantic.max(), *ids) + 1, len(ids), np.uint8)
        label_of[ids] = range(len(ids))
        label_of[0] = UNLABELLED
        results["semantic_map"] = label_of.take(semantic)
        if self.nyu40:
            results["nyu40_map"] = semantic.clip(max=40).astype(np.uint8)
        return results


@TRANSFORMS.register_module()
class ERPRandomRoll(BaseTransform):
    """Rolls the panorama by whole columns and turns its labels with it.

    A fixed variant rolls by eighths of the circle, so that its cached features can be rolled by whole tokens.
    """

    def transform(self, results: Sample) -> Sample:
        width = results["img"].shape[1]
        steps = width if results["variant"] is None else ROLL_STEPS
        shift_px = round(int(np.random.randint(steps)) * width / steps)
        angle_rad = -math.tau * shift_px / width
        _move_labels(results, lambda boxes: turn_boxes(boxes, angle_rad), lambda part: turn_regions(part, angle_rad))
        results.update({key: np.roll(results[key], shift_px, 1) for key in _PICTURES if key in results})
        if layout := results.get("room_layout"):
            results["room_layout"] = layout.turned(angle_rad)
        results["roll_px"] = (results["roll_px"] + shift_px) % width
        return results


@TRANSFORMS.register_module()
class ERPRandomMirror(BaseTransform):
    """Flips the panorama and its labels left to right, with the probability `prob`. Of fixed variants, the odd ones."""

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = prob

    def transform(self, results: Sample) -> Sample:
        if np.random.rand() < self.prob if results["variant"] is None else results["variant"] % 2:
            _move_labels(results, mirror_boxes, lambda regions: regions * regions.new_tensor([-1, 1, 1, 1]))
            results.update({key: cv2.flip(results[key], 1) for key in _PICTURES if key in results})
            if layout := results.get("room_layout"):
                results["room_layout"] = layout.mirrored()
            results["roll_px"] = -results["roll_px"] % results["img"].shape[1]
            results["mirrored"] = not results.get("mirrored")
        return results


@TRANSFORMS.register_module()
class ERPRandomBlackout(BaseTransform):
    """Hides the poles, as a rig with other latitude limits would. A variant's limits are fixed.

    Args:
        prob: The probability that it does so.
        kept_deg: Latitudes that always stay.
    """

    def __init__(self, prob: float = 0.15, kept_deg: tuple[float, float] = (-45, 20)) -> None:
        self.prob, self.kept_deg = prob, kept_deg

    def transform(self, results: Sample) -> Sample:
        rng = _generator(results, _variant(results))
        if rng.random() < self.prob:
            lat_deg = results["erp_camera"].pixel_angles(len(results["img"]), 1)[1][:, 0].rad2deg().numpy()
            hidden = (lat_deg < rng.uniform(-90, self.kept_deg[0])) | (lat_deg > rng.uniform(self.kept_deg[1], 90))
            for key, blank in zip(_PICTURES, (0, 0, UNLABELLED, 0), strict=True):
                if key in results:
                    results[key][hidden] = blank
        return results


@TRANSFORMS.register_module()
class ERPColourJitter(BaseTransform):
    """Changes exposure, white balance and gamma. Black stays black, so masked parts stay masked.

    Of a dataset's fixed variants, the first two keep their colours and each later one has a change of its own.

    Args:
        strength: The largest change in log exposure and log gamma. White balance changes by a third of it.
    """

    def __init__(self, strength: float = 0.3) -> None:
        self.strength = strength

    def transform(self, results: Sample) -> Sample:
        if (variant := _variant(results)) > 1:
            exposure, gamma, *balance = self.strength * _generator(results, variant).uniform(-1, 1, 5)
            curves = np.linspace(0, 1, 256)[:, None] ** math.exp(gamma) * np.exp(exposure + np.array(balance) / 3)
            results["img"] = cv2.LUT(results["img"], np.ceil(255 * curves.clip(0, 1)).astype(np.uint8)[None])
        return results


@TRANSFORMS.register_module()
class ERPHarshCamera(BaseTransform):
    """Makes an image look as a poor camera's does in hard light: pale, blurred, compressed, and with lost shadows.

    Rendered images are clear and evenly lit, so a model would rely on details such as the red of a tail light. Black
    stays black, and nothing else becomes so. A variant's flaws are fixed.
    """

    def transform(self, results: Sample) -> Sample:
        rng, image = _generator(results, _variant(results)), results["img"]
        grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
        colour = np.clip(rng.uniform(-0.25, 1), 0, 1)
        levels = (np.linspace(0, 1, 256) * rng.uniform(0.8, 1.4)).clip(0, 1) ** rng.uniform(1, 2.2)
        harsh = cv2.LUT(cv2.addWeighted(image, colour, grey, 1 - colour, 0), (8 + 247 * levels).astype(np.uint8))
        harsh = cv2.GaussianBlur(harsh, (0, 0), rng.uniform(0.4, 1.4) * image.shape[1] / 4096)
        coded = cv2.imencode(".jpg", harsh, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 85))])[1]
        harsh = cv2.max(cv2.imdecode(coded, cv2.IMREAD_COLOR), np.full_like(image, 2))
        unseen = cv2.inRange(image, np.zeros(3), np.zeros(3))
        results["img"] = cv2.bitwise_and(harsh, harsh, mask=cv2.bitwise_not(unseen))
        return results


@TRANSFORMS.register_module()
class ERPRandomSoften(BaseTransform):
    """Makes an image look as a small or much compressed file does when it is enlarged. Put it before any blackout.

    Args:
        prob: The probability that it does so.
        least_width_px: The width of the smallest file.
    """

    def __init__(self, prob: float = 0.5, least_width_px: int = 400) -> None:
        self.prob, self.least_width_px = prob, least_width_px

    def transform(self, results: Sample) -> Sample:
        rng, image = _generator(results, _variant(results) + 1), results["img"]
        if rng.random() < self.prob:
            scale = rng.uniform(min(self.least_width_px / image.shape[1], 1), 1)
            small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            coded = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 95))])[1]
            results["img"] = cv2.resize(cv2.imdecode(coded, cv2.IMREAD_COLOR), image.shape[1::-1])
        return results


@TRANSFORMS.register_module()
class ERPResize(BaseTransform):
    """Scales `img` to `image_size` (height, width) for a stock detector. Put it just before `PackERPInputs`.

    The camera and the labels need no change. The image as it was stays in `full_img`, from which AGHE crops.
    """

    def __init__(self, image_size: Sequence[int]) -> None:
        self.image_size = tuple(image_size)

    def transform(self, results: Sample) -> Sample:
        image = cv2.resize(results["img"], self.image_size[::-1], interpolation=cv2.INTER_AREA)
        results.update(full_img=results["img"], img=image, img_shape=self.image_size)
        return results


def _channels_first(image: Any) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(image)).permute(2, 0, 1)


@TRANSFORMS.register_module()
class PackERPInputs(BaseTransform):
    """Packs `inputs['img']` (3, H, W) and a `Det3DDataSample`, whose metainfo holds the camera as `erp_camera`.

    Any `depth_map`, `semantic_map` and `nyu40_map` become the sample's `gt_depth_map` and so on.

    Args:
        box_type_3d: `LiDAR`, or `Camera` or `Depth` for a stock detector that wants its labels in that frame.
    """

    META_KEYS = ("token", "sample_idx", "img_path", "ori_shape", "img_shape", "erp_camera", "roll_px", "classes")

    def __init__(self, box_type_3d: str = "LiDAR") -> None:
        self.box_type, self.box_mode = get_box_type(box_type_3d)

    def transform(self, results: Sample) -> Sample:
        if results.get("level_from_camera") and "stored_panorama" not in results:
            raise PanoOmniError(
                f"{results['img_path']} is tilted against its boxes, and was not levelled. Load it with LoadERPImage."
            )
        sample = Det3DDataSample(metainfo={key: results[key] for key in self.META_KEYS})
        optional = ("ego_origin_m", "global_from_pano", "room_layout", "scene_group")
        sample.set_metainfo({key: results[key] for key in optional if key in results})
        sample.set_metainfo({key: results[key] for key in _PROVENANCE if key in results})
        sample.set_data({f"gt_{key}": torch.from_numpy(results[key]) for key in _PICTURES[1:] if key in results})
        sample.set_metainfo({"box_type_3d": self.box_type, "box_mode_3d": self.box_mode})
        labels = torch.from_numpy(results["gt_labels_3d"])
        sample.gt_instances_3d = InstanceData(
            bboxes_3d=results["gt_bboxes_3d"].convert_to(self.box_mode), labels_3d=labels
        )
        sample.ignored_instances = InstanceData(bboxes_3d=results["ignored_bboxes_3d"])
        sample.unlabelled_regions = torch.from_numpy(results["unlabelled_regions"])
        if "full_img" in results:
            sample.full_img = _channels_first(results["full_img"])
        return {"inputs": {"img": _channels_first(results["img"])}, "data_samples": sample}


def keeps_the_scene(steps: Sequence[object]) -> bool:
    """Whether a whole pipeline does nothing to an image but roll it, mirror it and jitter its colours.

    What a 2D detector finds in the stored panorama then holds for every draw. A subclass may do anything.
    """
    kinds = [type(step) for step in steps]
    harmless = {LoadERPMaps, ERPColourJitter, ERPRandomMirror, ERPRandomRoll}
    return kinds[:1] == [LoadERPImage] and kinds[-1] is PackERPInputs and harmless.issuperset(kinds[1:-1])
