"""The Python API: a model that is loaded once, and what it finds in an image. It needs no mmdet3d."""

import os
import threading
from collections.abc import Collection, Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.structures import Detections, Panorama
from panoomni.io.capture import Capture, ImageLike
from panoomni.io.depth import check_range, read_depth, write_depth
from panoomni.io.output_names import path_in_record
from panoomni.io.photos import Photo, read_photo
from panoomni.io.results import Objects, write_json
from panoomni.io.splats import write_splats
from panoomni.models.class_requests import parse_classes
from panoomni.models.frozen.precision import Precision, frozen_precision
from panoomni.models.frozen.runtime import runs_graphs
from panoomni.models.indoors import Indoors
from panoomni.models.model_file import SHIPPED, is_shipped, load_model
from panoomni.models.outdoors import OutdoorsError, is_room, refuse_outdoors
from panoomni.models.panogsdet import PanoGSDetNetwork, Room
from panoomni.paths import atomic_write
from panoomni.profiling import stage
from panoomni.viz.figure import draw_figure, save_figure
from panoomni.viz.style import object_marks

if TYPE_CHECKING:
    from panoomni.apis.live import LiveResult

EXPORTS = {"glb": "glb", "ply": "ply", "depth": "png"}  # each one's folder, and its suffix
_PANOGSDET_EXPORTS = ("ply", "depth")
_TRACKED_SCORE = 0.1


def choose_device(device: str | torch.device | None) -> torch.device:
    """The named device if it works here. By default, a GPU if there is one."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[0]
        raise PanoOmniError(f"The device '{device}' cannot be used ({reason}). Try --device cpu.") from error
    return torch.device(device)


def check_exports(exports: Collection[str], is_panogsdet: bool) -> None:
    """Refuse exports that are unknown, or that need PanoGSDet when the model is another."""
    if unknown := set(exports) - set(EXPORTS):
        raise PanoOmniError(f"There is no export '{min(unknown)}'. Choose from {', '.join(EXPORTS)}.")
    if not is_panogsdet and set(exports) & set(_PANOGSDET_EXPORTS):
        raise PanoOmniError(
            "OmniAct3D, which runs outdoors, has no use for --depth, --export depth or --export ply. "
            "For a room, add --model panogsdet."
        )


def nothing_in(photo: Photo) -> Objects:
    """A result with no boxes and no classes, which still says how the photo was read."""
    about = (photo.panorama.camera, False, photo.placement)
    return Objects(Detections.none(), (), *about, layout=photo.layout, notes=photo.notes)


@dataclass(frozen=True, kw_only=True)
class Result(Objects):
    """`Objects` with the `photo` that they are in. Print it for a table, or loop over it for dicts."""

    photo: Photo = field(repr=False)
    room: Room | None = field(default=None, repr=False)

    def draw(self) -> Image.Image:
        """The level panorama with the boxes and the room, and the bird's-eye view."""
        return draw_figure(self.photo.rgb, self.camera, object_marks(self), room=self.room_layout)

    def range_map(self) -> NDArray[np.float32]:
        """PanoGSDet's range (H, W) in metres along each ray of the unlevelled panorama, and 0 where unknown."""
        check_exports(["depth"], self.room is not None)
        assert self.room is not None
        image = self.photo.panorama.image
        lit = F.adaptive_max_pool2d(image.amax(0)[None, None].float(), (128, 256))  # specks of black are dark things
        seen = F.interpolate(lit, image.shape[1:])[0] > 0
        range_m = self.room.range_map().cpu() * (seen | self.room.range_given)
        return self.photo.placement.restore(range_m, self.photo.size_px)[0].numpy()

    @stage("writing")
    def save(
        self, out_dir: str | os.PathLike[str], name: str | Path, exports: Collection[str] = (), **extra: Any
    ) -> None:
        """Write `preds/<name>.json`, `vis/<name>.png` and any of the `exports` glb, ply and depth, as `detect` does.

        `extra` keys go into the JSON. No earlier file is replaced until all are written, and the JSON is replaced last.
        """
        check_exports(exports, self.room is not None)
        files = {"vis": f"vis/{name}.png"} | {kind: f"{kind}/{name}.{EXPORTS[kind]}" for kind in exports}
        paths = {kind: Path(out_dir, file) for kind, file in files.items()}
        record, gaussians = Path(out_dir, "preds", f"{name}.json"), None if self.room is None else self.room.gaussians
        beside = {kind: path_in_record(path, record) for kind, path in paths.items()}
        if "ply" in exports and gaussians is None:
            raise PanoOmniError("The model has no trained detector, and so no Gaussians. Leave out --export ply.")
        with ExitStack() as staged:
            write_json(staged.enter_context(atomic_write(record)), self.to_json() | {"files": beside} | extra)
            partials = {kind: staged.enter_context(atomic_write(path)) for kind, path in paths.items()}
            save_figure(self.draw(), partials["vis"])
            if "glb" in exports:
                from panoomni.viz.glb import write_glb  # trimesh takes a second to import

                points = None if gaussians is None else (gaussians.centres, gaussians.colours)
                write_glb(partials["glb"], object_marks(self), points, self.room_layout)
            if "ply" in exports and gaussians is not None:
                shapes = (gaussians.centres, gaussians.radii_m, gaussians.angles_rad)
                write_splats(partials["ply"], *shapes, gaussians.colours, gaussians.opacities)
            if "depth" in exports:
                write_depth(partials["depth"], self.range_map())


class Detector:
    """A model, loaded once. After the first download it needs no connection.

    Args:
        model: `auto`, `omniact3d`, `panogsdet` or a model file. With `auto`, a room gets both shipped models and any
            other scene gets OmniAct3D. Those for rooms are downloaded and loaded when the first room comes.
        device: By default a GPU if there is one.
        score_thr: The least score to report. By default 0.4 for a model with calibrated scores, as the shipped ones
            have, and otherwise 0.5 for OmniAct3D and 0.3 for PanoGSDet.
        precision: The frozen networks run in `float32`, `bfloat16` or, on an x86 CPU, `int8`. By default the shipped
            models take `int8` there. Anything else takes `float32`, as in tools/test.py.
        **changes: `classes`, `detector_2d` and `depth_model`, as docs/backbones.md describes them.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "auto",
        device: str | torch.device | None = None,
        score_thr: float | None = None,
        precision: Precision | None = None,
        **changes: Any,
    ) -> None:
        if precision not in (None, "float32", "bfloat16", "int8"):
            raise PanoOmniError(f"precision is '{precision}'. Choose float32, bfloat16 or int8.")
        if score_thr is not None and not 0 <= score_thr <= 1:
            raise PanoOmniError(f"score_thr is {score_thr}, which is not a score from 0 to 1.")
        self.device = choose_device(device)
        if precision == "int8" and not runs_graphs(self.device):
            raise PanoOmniError("int8 needs an x86 CPU. Choose float32 or bfloat16, or give --device cpu.")
        self._chooses, self._changes = model == "auto", changes
        self._depth_model = changes.pop("depth_model", None) if self._chooses else None
        self._lock = threading.Lock()
        self._indoors: Indoors | None = None
        model = "omniact3d" if self._chooses else os.fspath(model)
        self.network, self._knows_only_rooms = self._load(model, **changes), is_shipped(model, "panogsdet")
        self.network.score_thr = self.network.confident_score if score_thr is None else score_thr
        is_proven = model in SHIPPED and runs_graphs(self.device)
        self.precision: Precision = precision or ("int8" if is_proven else "float32")

    def _load(self, model: str, **changes: Any) -> Any:
        return load_model(model, **changes).to(self.device)

    def _for_rooms(self) -> Indoors:
        with self._lock:  # a batch runs two images at once
            if self._indoors is None:
                furniture = self._load("panogsdet", depth_model=self._depth_model)
                self._indoors = Indoors(furniture, self.network, self._furniture_choice())
            return self._indoors

    def _furniture_choice(self) -> list[str] | None:
        """`Indoors`' choice. A size, or another 2D detector, is meant for OmniAct3D."""
        if self._changes.get("detector_2d"):
            return []
        if (classes := self._changes.get("classes")) is None:
            return None
        return [one.name for one in parse_classes(classes, self.network.classes) if not one.size_m]

    @property
    def is_panogsdet(self) -> bool:
        """Whether a room gets a PanoGSDet, which has a range map and Gaussians."""
        return self._chooses or isinstance(self.network, PanoGSDetNetwork)

    def __call__(
        self,
        image: ImageLike,
        *,
        lat_range_deg: Sequence[float] | None = None,
        hfov_deg: float | None = None,
        pitch_deg: float | None = None,
        roll_deg: float | None = None,
        camera_height_m: float | None = None,
        mask: ImageLike | None = None,
        projection: str | None = None,
        stereo: str | None = None,
        depth: str | os.PathLike[str] | None = None,
    ) -> Result:
        """The objects in a file, a PIL image, or an RGB array (H, W, 3).

        `depth` names the image's range map, for PanoGSDet. `Capture` describes the other keywords.
        """
        capture = Capture(lat_range_deg, hfov_deg, pitch_deg, roll_deg, camera_height_m, mask, projection, stereo)
        return self.run(read_photo(image, capture), depth)

    @property
    def score_thr(self) -> float:
        """The least score that it reports."""
        return self.network.score_thr

    def sight(self, photo: Photo) -> Objects:
        """What a tracker needs of a frame: weak boxes too, and no refusal, since a walk may leave the house."""
        try:
            return self.run(photo, score_thr=min(self.score_thr, _TRACKED_SCORE))
        except OutdoorsError as error:
            return replace(nothing_in(photo), classes=self.network.classes, notes=(*photo.notes, str(error)))

    def stream(self, source: str, *, timeout_s: float = 10.0, **capture: Any) -> "Generator[LiveResult, None, None]":
        """The tracked objects in the newest frame of an RTSP address or a camera device, each time that one is asked.

        It takes `Capture`'s keywords, and gives up on a source that is silent for `timeout_s`. Closing the iterator
        frees the source.
        """
        from panoomni.apis.live import stream

        return stream(self, source, Capture(**capture), timeout_s)

    def run(self, photo: Photo, depth: str | os.PathLike[str] | None = None, score_thr: float | None = None) -> Result:
        """The objects in a photo that `read_photo` gave, down to `score_thr` if that is given."""
        panorama, given = replace(photo.panorama, image=photo.panorama.image.to(self.device)), None
        if depth is not None:
            check_exports(["depth"], self.is_panogsdet)
            range_m = photo.placement.level(photo.unwrap_map(read_depth(Path(depth)), os.fspath(depth)), blend=False)[0]
            check_range(range_m.numpy(), panorama.camera, depth)
            given = range_m.to(self.device)
        with frozen_precision(self.precision):
            objects, room = self._detect(panorama, given, self.score_thr if score_thr is None else score_thr)
        if room is not None:
            objects = replace(objects, room_layout=room.layout)
            if objects.camera.height_m is None and room.camera_height_m is not None:
                camera = replace(objects.camera, height_m=round(room.camera_height_m, 3))
                objects = replace(objects, camera=camera, camera_height_estimated=True)
        notes = photo.notes + ("The model has no trained detector, and only estimates range.",) * (not objects.classes)
        objects = replace(objects, found=objects.found.cpu(), placement=photo.placement, layout=photo.layout)
        return Result(**vars(replace(objects, notes=notes)), photo=photo, room=room)

    def _detect(self, panorama: Panorama, given: Tensor | None, score_thr: float) -> tuple[Objects, Room | None]:
        network, room = self.network.down_to(score_thr), None
        for finder in getattr(network.detector, "finders", ()):
            if finder.finds_any(range(len(network.classes))):  # a room needs none that gives only context
                finder.detector.preload(self.device)
        if self._chooses and (given is not None or is_room(panorama)):
            indoors = self._for_rooms()
            room = indoors(panorama, given, score_thr)
            about: dict[str, Any] = {"method": indoors.method, "frontless": indoors.frontless}
            return Objects(room.found, indoors.classes, panorama.camera, **about), room
        if isinstance(network, PanoGSDetNetwork):
            if self._knows_only_rooms:
                refuse_outdoors(panorama)
            room = network.describe([panorama], [given], anchor=True)[0]
        found = network(panorama) if room is None else room.found
        return Objects(found, network.classes, panorama.camera, network.has_fronts, method=network.method), room
