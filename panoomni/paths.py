"""Where panoomni keeps files, and how it writes them."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ASSETS = Path(__file__).parent / "assets"
# In a wheel they lie within the package, and in a checkout beside it.
CONFIGS = ASSETS.with_name("configs") if ASSETS.with_name("configs").is_dir() else ASSETS.parents[1] / "configs"
SAMPLE_PANORAMA = ASSETS / "hotel_room.jpg"


def cache_dir() -> Path:
    """The folder for what can be made again: `$PANOOMNI_CACHE`, or `panoomni` in the user's cache."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("PANOOMNI_CACHE") or user_cache / "panoomni")


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block ends well, so no reader sees half a file."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
