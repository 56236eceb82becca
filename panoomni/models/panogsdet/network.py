"""PanoGSDet whole: the one network behind both `panoomni detect` and the mmdet3d detector."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.room_layout import RoomLayout
from panoomni.geometry.sampling import resize_wrapped, sample_nearest
from panoomni.geometry.structures import Detections, Panorama
from panoomni.models.carrier import under_camera
from panoomni.models.frozen.metric_depth import MetricDepth
from panoomni.models.frozen.sphere_features import sphere_images
from panoomni.models.frozen.sphere_range import model_range
from panoomni.models.layers import full_precision
from panoomni.models.migrations import upgrade_part
from panoomni.models.network import Network, Spec
from panoomni.models.panogsdet.depth import DepthNetwork, SphereEncoder
from panoomni.models.panogsdet.detector import GaussianDetector
from panoomni.models.panogsdet.range_maps import is_known, range_on_panorama, range_on_sphere, resize_range, with_errors
from panoomni.models.panogsdet.review import LEAST_RAW_SCORE, Review
from panoomni.models.panogsdet.room import Room
from panoomni.models.panogsdet.surface import floor_heights
from panoomni.models.panogsdet.survey import Survey, SurveyTargets
from panoomni.models.panogsdet.targets import RoomTargets
from panoomni.profiling import stage

Ranges = Sequence[Tensor | None]
_WHOLE_CIRCLE = 0.9  # the share of the longitudes that must show for a layout


def _camera_heights_m(survey: Survey, range_m: Tensor) -> Tensor:
    """Each camera's height (B,) by the survey if that knows it, and otherwise by the floor in `range_m` (B, H, W)."""
    return -floor_heights(range_m) if survey.limits_z_m is None else survey.camera_heights_m()


def _height_scales(panoramas: Sequence[Panorama], estimated_m: Tensor) -> Tensor:
    """The factors (B, 1, 1) from estimated camera heights (B,) to the true ones, and 1 where either is unknown."""
    true_m = estimated_m.new_tensor([one.camera.height_m or torch.nan for one in panoramas])
    return (true_m / estimated_m).nan_to_num(1)[:, None, None]


def _with_given(range_m: Tensor, given: Ranges, panoramas: Sequence[Panorama]) -> Tensor:
    """Predicted maps (B, H, 2 * H) over the sphere, with each one that is `given` in place of its own."""
    maps = zip(range_m, given, panoramas, strict=True)
    return torch.stack([own if m is None else range_on_sphere(m, one.camera, len(own)).to(own) for own, m, one in maps])


def _at_scale_of(range_m: Tensor, survey: Survey, own_m: Tensor) -> Survey:
    """`survey` at the scale of `range_m` (B, H, 2 * H). `own_m` is its own range on that grid."""
    ratios = torch.where((range_m > 0) & (own_m > 0), range_m / own_m, torch.nan)[:, ::4, ::4]
    return survey.scaled(ratios.flatten(1).nanmedian(1).values.nan_to_num(1))


class PanoGSDetNetwork(Network):
    """A depth network and the detector on its output. Under autocast, only the depth network's encoder is rounded.

    Args:
        build: Makes a module from its spec, a dict with a `type`.
        depth: The spec of a `DepthNetwork`. If the range comes from elsewhere, it may be that of a `SphereEncoder`,
            and if the detector also reads no features, None.
        detector: The spec of a `GaussianDetector`, whose `lifting.feature_dim` is filled in. With None, the model only
            estimates range.
        score_thr, nms_iou_thr, max_boxes: See `Network`.
        depth_model: A Hugging Face metric depth model by hub name or folder. It gives the range in place of `depth`,
            which still gives the features.
        only_classes: Report these of the detector's classes alone, in this order.
        steady_roll: Detect in the panorama rolled to its `anchor_rad`, so that its own roll makes no difference. It
            suits a model that was trained on rolled panoramas.
        review: The fields of a `Review`, which then goes over the boxes. `detect` reports those from a score of 0.4
            if it changes the scores, and otherwise from 0.3.
        range_scale: Multiplies every length that `depth` predicts for the detector. A network that learnt from rendered
            rooms takes real ones for smaller than they are.
    """

    method = "PanoGSDet"
    confident_score = 0.3

    def __init__(
        self,
        build: Callable[[dict[str, Any]], Any],
        depth: Spec | None = None,
        detector: Spec | None = None,
        score_thr: float = 0.01,
        nms_iou_thr: float = 0.25,
        max_boxes: int = 200,
        depth_model: str | None = None,
        only_classes: Sequence[str] = (),
        steady_roll: bool = False,
        review: Spec | None = None,
        range_scale: float = 1.0,
    ) -> None:
        super().__init__(score_thr, nms_iou_thr, max_boxes)
        self.depth: SphereEncoder | None = self._build_part(build, "depth", depth)
        if detector is not None:
            detector = upgrade_part(detector)
            lifting = {"feature_dim": self.depth.feature_dim if self.depth else 0, **detector.get("lifting", {})}
            detector = {**detector, "lifting": lifting}
        self.detector: GaussianDetector | None = self._build_part(build, "detector", detector)
        self.only_classes, self.steady_roll = tuple(only_classes), steady_roll
        if unknown := [name for name in only_classes if name not in self.require_detector().classes]:
            raise PanoOmniError(
                f"PanoGSDet finds only what it was trained on, and not {', '.join(unknown)}. Choose from "
                f"{', '.join(self.require_detector().classes)}, or use OmniAct3D, which takes any class."
            )
        self.depth_model = MetricDepth(depth_model) if depth_model else None
        self.spec |= {"depth_model": depth_model, "only_classes": list(only_classes), "steady_roll": steady_roll}
        self.range_scale = self.spec["range_scale"] = range_scale
        self.review = None if review is None else Review(**review)
        if self.review:
            self.spec["review"], self.confident_score = asdict(self.review), 0.3 if self.review == Review() else 0.4

    @property
    def classes(self) -> tuple[str, ...]:
        """Class names, in the order of the labels. A model with no detector has none."""
        return self.only_classes or (self.detector.classes if self.detector else ())

    def require_detector(self) -> GaussianDetector:
        """Its detector. A model that only estimates range is refused."""
        if self.detector is None:
            raise PanoOmniError(
                "The model holds a depth network and no trained detector. Train the stage 'detector' and use its "
                "result. To score the range alone, test with the config in that stage's folder, depth/."
            )
        return self.detector

    def _decoder(self) -> DepthNetwork:
        if not isinstance(self.depth, DepthNetwork):
            remedy = "give a depth map (--depth), or " if self.depth else ""
            raise PanoOmniError(
                f"The model's depth network is untrained: {remedy}train the stage 'depth', or set model.depth_from."
            )
        return self.depth

    def encode(self, panoramas: Sequence[Panorama]) -> Tensor:
        """Run the depth network's encoder.

        Args:
            panoramas: B panoramas of any size and latitude limits.

        Returns:
            Features (B, C, h, 2 * h) over the sphere, in float32.
        """
        return (self.depth or self._decoder()).encode(panoramas).float()

    def _survey(self, panoramas: Sequence[Panorama]) -> Survey:
        return full_precision(self._decoder().survey)(self.encode(panoramas), panoramas)

    def _reported(self, found: Detections, layout: RoomLayout | None, nyu40: Tensor | None) -> Detections:
        if self.review:
            found = self.review(found[: self.max_boxes], self.require_detector().classes, layout, nyu40)
            found = found[found.scores >= self.score_thr]
        if self.only_classes:
            own = [self.classes.index(name) if name in self.classes else -1 for name in self.require_detector().classes]
            found = replace(found, labels=found.labels.new_tensor(own)[found.labels])
        return found[(found.labels >= 0) & ~under_camera(found.boxes)][: self.max_boxes]

    def _own_survey(self, panoramas: Sequence[Panorama], colours: Tensor, predicts: bool) -> Survey:
        """As much of the depth network's survey as is needed. Its range is 0 if the decoder need not run."""
        reads = self.detector is not None and self.detector.uses_features
        if (predicts and not self.depth_model) or (reads and (self.depth is None or self.depth.decodes_features)):
            return self._survey(panoramas).scaled(torch.full_like(colours[:, 0, 0, 0], self.range_scale))
        return Survey(0 * colours[:, 0], self.encode(panoramas) if reads else colours)

    @torch.no_grad()
    @stage("depth network")
    def _inputs(
        self, panoramas: Sequence[Panorama], given: Ranges, anchor: bool = False
    ) -> tuple[Tensor, Tensor, Survey]:
        """The detector's range and colours, and a survey at that range's scale. Its own is 0 if none is predicted."""
        rows = self.detector.lifting.grid_rows if self.detector else 64
        colours, predicts = sphere_images(panoramas, rows), any(one is None for one in given)
        survey = self._own_survey(panoramas, colours, predicts)
        own = resize_wrapped(survey.range_m[:, None], rows, 2 * rows)[:, 0] * (colours.amax(1) > 0)
        if predicts and self.depth_model:
            maps = torch.stack([model_range(self.depth_model, one) for one in panoramas])
            ranges = torch.stack([range_on_sphere(one, ERPCamera(), rows) for one in maps])
            scales = _height_scales(panoramas, -floor_heights(ranges)) if anchor else 1
            ranges = _with_given(scales * ranges, given, panoramas)
            return ranges, colours, replace(_at_scale_of(ranges, survey, own), range_m=scales * maps)
        scales = _height_scales(panoramas, _camera_heights_m(survey, own)) if predicts and anchor else 1
        ranges = _with_given(scales * own, given, panoramas)
        return ranges, colours, _at_scale_of(ranges, survey, own)

    @torch.no_grad()
    def estimate_range(self, panoramas: Sequence[Panorama]) -> list[tuple[Tensor, RoomLayout | None]]:
        """Run the depth network alone.

        Args:
            panoramas: Each has an image (3, H, W) of its own size.

        Returns:
            For each, the range (H, W) in metres along the ray, and the room's layout if the network finds it.
        """
        survey = self._survey(panoramas)
        return [(range_on_panorama(survey.range_m[at], one), survey.layout(at)) for at, one in enumerate(panoramas)]

    @torch.no_grad()
    def describe(self, panoramas: Sequence[Panorama], given: Ranges, *, anchor: bool = False) -> list[Room]:
        """Find the objects, the Gaussians and the range of each panorama.

        Args:
            panoramas: They may differ in size and latitude limits.
            given: For each, None to predict the range, or a map (h, w) in metres over its latitudes, with 0 in holes.
            anchor: Scale a predicted range so that the floor lies at the camera's height, where that is known.

        Returns:
            A room for each, in its panorama frame.
        """
        shifts_px = [round(one.anchor_rad() * one.image.shape[2] / math.tau) * self.steady_roll for one in panoramas]
        if self.steady_roll:
            given = [
                None if m is None else resize_range(m, one).roll(px, 1)
                for m, one, px in zip(given, panoramas, shifts_px, strict=True)
            ]
            panoramas = [
                Panorama(one.image.roll(px, 2), one.camera) for one, px in zip(panoramas, shifts_px, strict=True)
            ]
        ranges, colours, survey = self._inputs(panoramas, given, anchor)
        if self.detector is not None:
            detect = full_precision(self.detector.__call__)
            least_score = LEAST_RAW_SCORE if self.review else self.score_thr
            results, gaussians = detect(ranges, colours, survey.features, least_score, self.nms_iou_thr)
        heights_m = _camera_heights_m(survey, ranges)
        rooms, whole = [], ((colours.amax((1, 2)) > 0).float().mean(1) >= _WHOLE_CIRCLE).tolist()
        for index, (panorama, range_m) in enumerate(zip(panoramas, given, strict=True)):
            found, own, predicted = Detections.none(), None, survey.range_m[index]
            layout = survey.layout(index) if whole[index] else None
            nyu40 = None if survey.logits is None else survey.logits[index].softmax(0)
            if self.detector is not None:
                found, own = self._reported(results[index], layout, nyu40), gaussians[gaussians.samples == index]
                own = replace(own, samples=torch.zeros_like(own.samples))
            source = partial(range_on_panorama, predicted) if range_m is None else partial(resize_range, range_m)
            height_m = float(heights_m[index]) if heights_m[index] > 0 else None
            about = (range_m is not None, ranges[index], height_m, layout, nyu40)
            room = Room(found, own, partial(source, panorama), *about)
            rooms.append(room.unrolled(shifts_px[index], panorama.image.shape[2]))
        return rooms

    def forward(self, panorama: Panorama, range_m: Tensor | None = None) -> Detections:
        """Find the objects in one panorama, as `panoomni detect` does.

        Args:
            panorama: If its camera's height is known, a predicted range is scaled to it.
            range_m: None to predict the range, or a map (h, w) in metres over its latitudes, with 0 in holes.

        Returns:
            The detections, best first, in the panorama frame.
        """
        return self.describe([panorama], [range_m], anchor=True)[0].found

    def depth_loss(
        self,
        panoramas: Sequence[Panorama],
        gt_m: Sequence[Tensor],
        nyu40: Sequence[Tensor | None] | None = None,
        layouts: Sequence[RoomLayout | None] | None = None,
    ) -> dict[str, Tensor]:
        """Compute the depth network's losses.

        Args:
            panoramas: A batch.
            gt_m: For each, the ground-truth range (h, w) in metres over its latitudes, and 0 where unknown.
            nyu40: For each, its NYU40 ids (h, w) or None. Only a network that predicts them reads them.
            layouts: For each, its room's layout or None, likewise.

        Returns:
            The scalar losses.
        """
        survey, absent = self._survey(panoramas), [None] * len(panoramas)
        rows = survey.range_m.shape[1]
        range_m = torch.stack([range_on_sphere(m, one.camera, rows) for m, one in zip(gt_m, panoramas, strict=True)])
        self._decoder().count_examples(int(is_known(range_m).flatten(1).any(1).sum()))
        rays, ids = ERPCamera().pixel_rays(rows, 2 * rows, range_m.device), torch.zeros_like(range_m, dtype=torch.long)
        for row, its_ids, one in zip(ids, nyu40 or absent, panoramas, strict=True):
            if its_ids is not None:
                row.copy_(sample_nearest(its_ids, one.camera, rays, 0))
        return self._decoder().survey_loss(survey, SurveyTargets(range_m, ids, layouts or absent))

    def detection_loss(
        self,
        panoramas: Sequence[Panorama],
        given: Ranges,
        targets: Sequence[RoomTargets],
        scale_jitter: float = 0.0,
        range_error: float = 0.0,
    ) -> dict[str, Tensor]:
        """Compute the detector's losses, with the depth network frozen.

        Args:
            panoramas: A batch.
            given: As for `describe`.
            targets: Each panorama's ground truth, in its panorama frame.
            scale_jitter: Each room grows or shrinks by a random share of up to this.
            range_error: If above 0, a predicted range is scaled to the camera's true height, where that is known, and
                then each range is spoilt `with_errors` of this size.

        Returns:
            The scalar losses.
        """
        range_m, colours, survey = self._inputs(panoramas, given, anchor=range_error > 0)
        range_m = with_errors(range_m, range_error) if range_error else range_m
        scales = 1 + scale_jitter * (2 * torch.rand(len(panoramas)) - 1)
        targets = [one.scaled(scale) for one, scale in zip(targets, scales.tolist(), strict=True)]
        range_m, cameras = range_m * scales.to(range_m)[:, None, None], [one.camera for one in panoramas]
        return full_precision(self.require_detector().loss)(range_m, colours, survey.features, cameras, targets)
