#!/usr/bin/env python
"""Draw a dataset's labels to files. It needs no display."""

import argparse
import sys

from panoomni.cli.main import run_command
from panoomni.plugin.browse import configure

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    configure(parser)
    sys.exit(run_command(parser.parse_args()))
