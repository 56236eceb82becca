#!/usr/bin/env python
"""Count the arithmetic and the weights of a config. It needs no data and no checkpoint."""

import argparse
import sys

from panoomni.cli.main import run_command
from panoomni.plugin.flops import configure

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    configure(parser)
    sys.exit(run_command(parser.parse_args()))
