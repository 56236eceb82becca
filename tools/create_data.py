#!/usr/bin/env python
"""The same as `panoomni convert`."""

import sys

from panoomni.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["convert", *sys.argv[1:]]))
