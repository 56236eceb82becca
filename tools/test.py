#!/usr/bin/env python
"""The same as `panoomni test`."""

import sys

from panoomni.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
