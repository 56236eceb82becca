"""What is installed, and the pairs of releases that install together but do not work together."""

from importlib import metadata

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

NEW_MMENGINE = "0.11.0rc3"


def installed_versions() -> dict[str, Version]:
    """The version of each distribution that Python finds first, by its canonical name."""
    versions: dict[str, Version] = {}
    for distribution in metadata.distributions():
        try:
            versions.setdefault(canonicalize_name(distribution.metadata["Name"]), Version(distribution.version))
        except (AttributeError, InvalidVersion, KeyError, TypeError):
            continue  # left by a broken install; pip passes over it too
    return versions


def version_of(name: str) -> Version | None:
    """The installed version of `name`, or of `name`-lite, which is what conda-forge calls mmengine."""
    versions = installed_versions()
    return versions.get(name) or versions.get(f"{name}-lite")


def mmengine_is_too_old() -> bool:
    """Whether mmengine's own loaders fail on its checkpoints, because torch now refuses pickled objects by default."""
    torch, mmengine = version_of("torch"), version_of("mmengine")
    return bool(torch and mmengine and torch.release >= (2, 6) and mmengine < Version(NEW_MMENGINE))
