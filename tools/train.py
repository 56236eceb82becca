#!/usr/bin/env python
"""The same as `panoomni train`."""

import sys

from panoomni.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
