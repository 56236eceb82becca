"""`panoomni setup` and `panoomni doctor`."""

import argparse

from panoomni.stack.doctor import run_doctor
from panoomni.stack.install import install_stack


def _setup(_: argparse.Namespace) -> int:
    install_stack()
    return 0


def configure_setup(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the setup command."""
    parser.set_defaults(run=_setup)


def configure_doctor(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the doctor command."""
    parser.set_defaults(run=lambda _: 0 if run_doctor() else 1)
