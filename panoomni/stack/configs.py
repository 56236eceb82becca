"""Reading a config, with one plain message if the file or the stack that it needs is missing."""

import argparse
import importlib
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from panoomni.errors import PanoOmniError
from panoomni.paths import CONFIGS


def _sets(settings: object, dotted_key: str) -> bool:
    name, _, rest = dotted_key.partition(".")
    return isinstance(settings, dict) and name in settings and (not rest or _sets(settings[name], rest))


def load_config(path: Path, overrides: Sequence[str]) -> Any:
    """The mmengine config at `path`, with KEY=VALUE `overrides`. The path may also name an installed config."""
    installed = CONFIGS.joinpath(*path.parts[path.parts[:1] == ("configs",) :])
    if not path.is_file() and not installed.is_file():
        raise PanoOmniError(
            f"The config {path} does not exist. Check the path. The installed configs are in {CONFIGS}."
        )
    path = path if path.is_file() else installed
    try:
        importlib.import_module("mmdet3d.structures")
    except (ImportError, AssertionError) as error:  # the packages assert each other's versions
        raise PanoOmniError(f"This needs the mmdet3d stack ({error}). Run `panoomni setup`.") from error
    from mmengine.config import Config, DictAction

    try:
        cfg = Config.fromfile(path)
    except Exception as error:  # a config is a program
        reason = traceback.format_exception_only(error)[-1].strip()
        raise PanoOmniError(f"The config {path} cannot be read ({reason}). Put that right.") from error
    if bare := [option for option in overrides if "=" not in option]:
        raise PanoOmniError(f"--cfg-options takes KEY=VALUE with no spaces, not '{bare[0]}'.")
    options = argparse.Namespace()
    DictAction([], "values")(None, options, overrides)
    try:
        # The command line outranks what a stage changes, unless it names that stage too.
        for stage, changes in (cfg.get("stages") or {}).items():
            cfg.merge_from_dict(
                {f"stages.{stage}.{key}": value for key, value in options.values.items() if _sets(changes, key)}
            )
        cfg.merge_from_dict(options.values)
    except (KeyError, TypeError) as error:
        raise PanoOmniError(f"--cfg-options does not fit the config {path}: {error.args[0]}") from error
    return cfg
