"""`panoomni configs`."""

import argparse

from panoomni.paths import CONFIGS


def _run(_: argparse.Namespace) -> int:
    print(CONFIGS)
    return 0


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the configs command."""
    parser.set_defaults(run=_run)
