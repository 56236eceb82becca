"""The learnt geometry of the open detector: a depth decoder on a frozen encoder, and the head that reads it."""

from dataclasses import replace

import torch
from mmengine.registry import MODELS
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import boxes_to_states, wrap_states
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sampling import resize, wrap_columns
from panoomni.geometry.structures import Panorama, Targets
from panoomni.models.frozen.encoder import load_encoder
from panoomni.models.frozen.features import Weights, frozen_outputs
from panoomni.models.frozen.precision import rounded
from panoomni.models.frozen.pretrained import DEFAULT_ENCODER
from panoomni.models.layers import Trainable, mean_or_zero
from panoomni.models.omniact3d.matching import range_likelihood_loss, state_error
from panoomni.models.omniact3d.open_detector.depth_decoder import DepthDecoder
from panoomni.models.omniact3d.open_detector.priors import PriorTable
from panoomni.models.omniact3d.open_detector.proposals import label_proposals, visible_parts
from panoomni.models.omniact3d.open_detector.range_head import GRID, RangeHead
from panoomni.models.omniact3d.open_detector.training_views import Views
from panoomni.profiling import stage

_LABEL_JITTER, _PRIOR_JITTER = 0.05, 0.1
_OVERLAP = 2  # tokens


@MODELS.register_module()
class GeometryBranch(Trainable):
    """Learns on perspective views and is then frozen, like the geometry branch of the paper's detector.

    Args:
        encoder: An image backbone by hub name or folder.
        encoder_layers: If it is given, the backbone is read after this many blocks.
        columns: The memory's tokens round the circle.
        lat_range_deg: The latitudes that the memory covers, where the panorama has them.
        sectors: The encoder reads the circle in this many overlapping pieces, which is quicker than the paper's one.
        dim, blocks, dropout: Those of `DepthDecoder`.
        memory_dim: The memory's channels.
        query_dim: Channels of the queries.
    """

    def __init__(
        self,
        encoder: str = DEFAULT_ENCODER,
        encoder_layers: int | None = 9,
        columns: int = 144,
        lat_range_deg: tuple[float, float] = (-45.0, 15.0),
        sectors: int = 4,
        dim: int = 128,
        blocks: int = 3,
        dropout: float = 0.1,
        memory_dim: int = 48,
        query_dim: int = 96,
    ) -> None:
        super().__init__()
        self.encoder, self.columns, self.band = (
            load_encoder(encoder, encoder_layers),
            columns,
            ERPCamera(*lat_range_deg),
        )
        if sectors < 1 or columns % sectors:
            raise PanoOmniError(f"model.geometry.columns is {columns}. Make it a multiple of sectors, {sectors}.")
        self.sectors, self.memory_dim, self.query_dim = sectors, memory_dim, query_dim
        self.decoder = DepthDecoder(self.encoder.dim, dim, blocks, memory_dim, dropout)
        self.head = RangeHead(memory_dim, query_dim)

    def memory_camera(self, camera: ERPCamera) -> ERPCamera:
        """The part of the panorama of `camera` that the memory covers. It is all of one that misses the band."""
        low, high = max(camera.lat_min_deg, self.band.lat_min_deg), min(camera.lat_max_deg, self.band.lat_max_deg)
        return replace(camera, lat_min_deg=low, lat_max_deg=high) if high - low >= 360 / self.columns else camera

    def tokens(self, panorama: Panorama) -> Tensor:
        """Encode a panorama as it is, distortion and all.

        Args:
            panorama: The image.

        Returns:
            (1, dim, rows, columns) on the grid of `memory_camera`.
        """
        camera, band, patch_px = panorama.camera, self.memory_camera(panorama.camera), self.encoder.patch_px
        band_px = max(round(self.columns / band.aspect), 1) * patch_px
        px_per_deg = band_px / (band.lat_max_deg - band.lat_min_deg)
        above, below = (
            round(px_per_deg * deg)
            for deg in (camera.lat_max_deg - band.lat_max_deg, band.lat_min_deg - camera.lat_min_deg)
        )
        image = resize(panorama.pixels, above + band_px + below, self.columns * patch_px)
        image, step_px = (
            wrap_columns(image[:, above : above + band_px], _OVERLAP * patch_px),
            image.shape[2] // self.sectors,
        )
        pieces = image.unfold(2, step_px + 2 * _OVERLAP * patch_px, step_px).movedim(2, 0)
        return self.encoder(pieces)[1][..., _OVERLAP:-_OVERLAP].movedim(0, 2).flatten(2)[None]

    @stage("memory")
    @torch.no_grad()
    def memory(self, panorama: Panorama) -> Tensor:
        """The geometry memory M0 (Eq. 1).

        Args:
            panorama: The image.

        Returns:
            (memory_dim, rows, columns) on the grid of `memory_camera`.
        """
        grid = (self.columns, self.sectors, self.band.lat_limits_rad)

        def decode() -> Tensor:
            tokens = frozen_outputs("tokens", [self.encoder], grid, panorama, lambda: self.tokens(panorama).half())
            return self.decoder(tokens, torch.full_like(tokens[:, 0], self.columns / (2 * torch.pi)))[0]

        return frozen_outputs("geometry", [self.encoder, Weights(self.decoder)], grid, panorama, decode)

    def view_memory(self, panorama: Panorama, views: Views) -> Tensor:
        """The memory of perspective views, which is what it learns on.

        Args:
            panorama: The image.
            views: V views of it.

        Returns:
            (V, memory_dim, rows, columns).
        """

        def encode() -> Tensor:
            return self.encoder(views.images(panorama, self.encoder.patch_px))[1].half()

        settings = (views.grid, (1000 * torch.cat([views.axes.flatten(), views.focal_tokens])).round().tolist())
        tokens = frozen_outputs("views", [self.encoder], settings, panorama, encode)
        with rounded(tokens.device):
            return self.decoder(tokens, views.token_distances)

    def loss(self, panorama: Panorama, targets: Targets, priors: PriorTable) -> dict[str, Tensor]:
        """The losses of the decoder and the head, on perspective views of one panorama.

        Args:
            panorama: The image.
            targets: The ground truth, with its range map.
            priors: A row for each class.

        Returns:
            The scalars `loss_depth`, `loss_box` and `loss_spread`.
        """
        if targets.range_m is None:
            raise PanoOmniError(
                "The stage 'geometry' needs depth maps. Add LoadERPMaps to its pipeline, or set "
                "model.parts_from.geometry to 'omniact3d' for the shipped branch."
            )
        views = Views.drawn_for(panorama)
        memory = self.view_memory(panorama, views)
        proposals = label_proposals(targets.boxes, targets.labels, priors.outlines[targets.labels], _LABEL_JITTER)
        proposals, shown = visible_parts(proposals, targets.boxes, panorama.camera)
        samples, held = views.sample(memory, proposals.context_rays(GRID))
        rows = shown & held
        self.count_examples(int(rows.sum()))
        priors = priors[targets.labels[rows]]
        # Each dataset has its own usual sizes, and the head must serve them all.
        priors = replace(priors, log_sizes=priors.log_sizes + _PRIOR_JITTER * torch.randn_like(priors.log_sizes))
        states, spreads, _ = self.head(samples[rows], proposals[rows], priors)
        truth = boxes_to_states(targets.boxes[rows])
        errors = state_error(states, truth) * states.new_tensor([3, 3, 3, 1, 1, 1, 1])
        return {
            "loss_depth": self.decoder.loss(memory, views.ranges(targets.range_m, panorama.camera)),
            "loss_box": mean_or_zero(errors),
            "loss_spread": 0.1
            * mean_or_zero(range_likelihood_loss(wrap_states(states.detach() - truth)[:, 0], spreads)),
        }
