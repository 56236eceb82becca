"""The 2D detector's proposals on disk. They are so small that a whole dataset's are kept, under any augmentation."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from mmengine.logging import print_log
from numpy.typing import NDArray
from torch import Tensor

from panoomni import __version__
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.cache import FeatureCache
from panoomni.paths import cache_dir


class Original(Protocol):
    """A panorama on disk, whose `digest` differs whenever what `read` gives would."""

    @property
    def digest(self) -> str: ...

    def read(self) -> NDArray[np.uint8]:
        """The image (H, W, 3) RGB."""
        ...


@dataclass(frozen=True)
class AugmentedPanorama(Panorama):
    """A training image that is its `original` in other colours, `mirrored` or not, and then rolled by `roll_px`."""

    original: Original = field(kw_only=True)
    mirrored: bool = field(kw_only=True)

    def rolled(self, shift_px: int) -> "AugmentedPanorama":
        """This panorama shifted further to the right, which turns its scene clockwise."""
        plain = super().rolled(shift_px)
        return replace(self, image=plain.image, roll_px=plain.roll_px)


def _mirrored(found: dict[str, Tensor]) -> dict[str, Tensor]:
    """Proposals flipped left to right. `panoomni.geometry.views` defines their axes and windows."""
    axes, windows, cut = found["axes"], found["windows"], found["cut"]
    return found | {
        "axes": axes * axes.new_tensor([-1, 1]),
        "windows": torch.cat([-windows[:, :2].flip(1), windows[:, 2:]], 1),
        "cut": torch.cat([cut[:, :2].flip(1), cut[:, 2:]], 1),
    }


class ProposalCache(FeatureCache):
    """A `FeatureCache` for proposals alone. As it is on by default, a folder that cannot be written stops no run.

    Args:
        directory: By default, `proposals` in panoomni's cache folder. It may be deleted at any time.
        max_gb: Once the folder holds this much, further proposals are computed each time instead.
    """

    setting = "model.proposal_cache"

    def __init__(self, directory: str | None = None, max_gb: float = 10.0) -> None:
        super().__init__(directory or str(cache_dir() / "proposals"), max_gb)

    def proposals(
        self,
        panorama: Panorama,
        detector_digest: str,
        views_of: Callable[[Panorama], object],
        detect: Callable[[Panorama], dict[str, Tensor]],
    ) -> tuple[dict[str, Tensor], float]:
        """The proposals in a panorama.

        Those of an `AugmentedPanorama` are found in its original, so they do not depend on which draw, rank or run came
        first. Any other panorama is known by its pixels, and gets the very proposals that it would with no cache.

        Args:
            panorama: The image.
            detector_digest: That of the frozen network which `detect` runs.
            views_of: Chooses the views that `detect` shows it.
            detect: Gives the fields of a panorama's N proposals, with `axes` (N, 2), `windows` (N, 4) and `cut` (N, 4).

        Returns:
            Those fields, and the angle in radians by which they are still to be turned counter-clockwise.
        """
        device = panorama.image.device
        key = (__version__, device.type, detector_digest)
        if not isinstance(panorama, AugmentedPanorama):
            exact = (*key, panorama.digest, views_of(panorama))
            return self.get_or_compute("test-proposals", exact, lambda: detect(panorama), device), 0.0

        def compute() -> dict[str, Tensor]:
            image = torch.from_numpy(panorama.original.read()).to(device).permute(2, 0, 1)
            return detect(Panorama(image, panorama.camera))

        # Where the views start follows from the original. The rest of them shows in those of a blank image.
        layout = views_of(Panorama(torch.zeros(3, 8, 16, dtype=torch.uint8), panorama.camera))
        found = self.get_or_compute("proposals", (*key, panorama.original.digest, layout), compute, device)
        return _mirrored(found) if panorama.mirrored else found, -panorama.roll_rad

    def _store(self, kind: str, path: Path, content: bytes) -> None:
        try:
            super()._store(kind, path, content)
        except OSError as error:
            self.full = True
            print_log(
                f"Proposals cannot be cached ({error}), so the run goes on more slowly. Set {self.setting}.directory "
                "to a folder that can be written.",
                "current",
                logging.WARNING,
            )


_IN_FORCE: ContextVar[ProposalCache | None] = ContextVar("proposal_cache", default=None)


@contextmanager
def caching_proposals(cache: ProposalCache | None) -> Iterator[None]:
    """Within the block, the 2D detectors keep their proposals in `cache`, unless a feature cache is in force."""
    token = _IN_FORCE.set(cache)
    try:
        yield
    finally:
        _IN_FORCE.reset(token)


def proposal_cache_in_force() -> ProposalCache | None:
    """The cache of the innermost `caching_proposals` block."""
    return _IN_FORCE.get()
