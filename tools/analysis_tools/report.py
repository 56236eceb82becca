#!/usr/bin/env python
"""The same as `panoomni report`."""

import sys

from panoomni.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["report", *sys.argv[1:]]))
