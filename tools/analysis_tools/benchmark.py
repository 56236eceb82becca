#!/usr/bin/env python
"""Measure frames a second, peak memory and the time of each stage, for inference or for training."""

import argparse
import sys

from panoomni.cli.main import run_command
from panoomni.plugin.benchmark import configure

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    configure(parser)
    sys.exit(run_command(parser.parse_args()))
