"""A disk cache of frozen features, which makes training on a CPU practical."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import torch
from filelock import FileLock
from mmengine.logging import print_log
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from panoomni.models.frozen.precision import precision_in_force
from panoomni.paths import atomic_write, cache_dir

ROLL_STEPS = 8  # cached images roll by these shares of the circle, so token columns come in multiples of it
FORMAT_VERSION = 1  # part of every key: raise it when the same inputs come to give other features


class FeatureCache:
    """Tensors on disk, found by everything that they depend on. Any number of processes may share the folder.

    Args:
        directory: By default, `features` in panoomni's cache folder. It may be deleted at any time.
        max_gb: Once the folder holds this much, further features are computed each time instead.
        jitters: The number of fixed jitters of each image's boxes whose crops AGHE trains on, so that they recur.

    Attributes:
        full: Whether that has happened.
        setting: Its key in a config, for messages.
    """

    setting = "model.cache"

    def __init__(self, directory: str | None = None, max_gb: float = 10.0, jitters: int = 2) -> None:
        self.directory = Path(directory) if directory else cache_dir() / "features"
        self.max_gb, self.jitters = max_gb, jitters
        self.expected_images = 1
        self._announced: set[str] = set()
        self.full = False

    def get_or_compute(
        self,
        kind: str,
        key: object,
        compute: Callable[[], dict[str, Tensor]],
        device: torch.device,
        *,
        rounds: bool = True,
    ) -> dict[str, Tensor]:
        """Read an entry, or compute and store it if it is absent or damaged.

        Args:
            kind: A word that starts the entry's file name.
            key: Everything that the entry depends on, in built-in types only, because how others print depends on the
                version of their library.
            compute: Makes the entry.
            device: Where the tensors that are read go.
            rounds: Whether `compute` follows the precision in force, which then becomes part of the key.

        Returns:
            The entry's tensors by name.
        """
        key = (key, precision_in_force(device)) if rounds else key
        name = hashlib.sha256(repr((FORMAT_VERSION, key)).encode()).hexdigest()[:40]
        path = self.directory / f"{kind}-{name}.safetensors"
        try:
            return {field: tensor.to(device) for field, tensor in load(path.read_bytes()).items()}
        except (OSError, SafetensorError):
            tensors = compute()
        if not self.full:
            self._store(kind, path, save({field: tensor.contiguous() for field, tensor in tensors.items()}))
        return tensors

    def _store(self, kind: str, path: Path, content: bytes) -> None:
        if kind not in self._announced:
            self._announced.add(kind)
            print_log(
                f"Caching {kind} in {self.directory}: about {len(content) * self.expected_images / 1e6:.1f} MB for "
                f"{self.expected_images} images and variants. The cap for the folder is {self.max_gb:g} GB.",
                "current",
            )
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / "lock"):
            # A running total spares a scan of the folder at each write. It may overstate, so a scan decides "full".
            ledger = self.directory / "bytes"
            used = int(ledger.read_text(encoding="ascii")) if ledger.exists() else None
            if used is None or used + len(content) > self.max_gb * 1e9:
                used = sum(entry.stat().st_size for entry in self.directory.glob("*.safetensors"))
            if used + len(content) > self.max_gb * 1e9:
                self.full = True
                print_log(
                    f"The feature cache {self.directory} has reached {self.max_gb:g} GB, so training goes on more "
                    f"slowly. Raise {self.setting}.max_gb or delete the folder.",
                    "current",
                    logging.WARNING,
                )
                return
            with atomic_write(ledger) as partial:
                partial.write_text(str(used + len(content)), encoding="ascii")
            with atomic_write(path) as partial:
                partial.write_bytes(content)


_IN_FORCE: ContextVar[FeatureCache | None] = ContextVar("feature_cache", default=None)


@contextmanager
def caching(cache: FeatureCache | None) -> Iterator[None]:
    """Within the block, the frozen networks keep their features in `cache`."""
    token = _IN_FORCE.set(cache)
    try:
        yield
    finally:
        _IN_FORCE.reset(token)


def cache_in_force() -> FeatureCache | None:
    """The cache of the innermost `caching` block."""
    return _IN_FORCE.get()
