"""Which commit of a Hugging Face model is meant, so that a change on the hub changes no result."""

import os
from pathlib import Path

# The models that panoomni or its configs name. Model files of release 0.3 and earlier mean these commits too.
PINNED = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "Intel/zoedepth-nyu-kitti": "f364d4c7936e91f465abba182208dd68142bf0ca",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}


def split_revision(name: str) -> tuple[str, str | None]:
    """The folder or hub name in `NAME` or `NAME@REVISION`, and its revision. None stands for the main branch."""
    name = os.path.expanduser(name.strip())
    if os.path.isdir(name):
        return name, None
    repository, _, revision = name.partition("@")
    return repository, revision or PINNED.get(repository)


def is_pinned(name: str) -> bool:
    """Whether `name` means one of `PINNED` at its own commit."""
    repository, revision = split_revision(name)
    return revision is not None and revision == PINNED.get(repository)


def downloaded_folder(name: str) -> Path | None:
    """The folder, named after its commit, that holds what has been downloaded of the hub's model `name`."""
    from huggingface_hub import try_to_load_from_cache

    repository, revision = split_revision(name)
    config = None if os.path.isdir(repository) else try_to_load_from_cache(repository, "config.json", revision=revision)
    return Path(config).parent if isinstance(config, str) else None


def downloaded_commit(name: str) -> str | None:
    """The commit that `name` loads from, unless it is a folder or its weights come from a conversion on the hub."""
    folder = downloaded_folder(name)
    return folder.name if folder and any(folder.glob("*.safetensors")) else None


def at_commit(name: str, commit: str | None) -> str:
    """A name for that commit of the model `name`."""
    repository, revision = split_revision(name)
    return name if commit in (None, revision) else f"{repository}@{commit}"
