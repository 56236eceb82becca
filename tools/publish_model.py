#!/usr/bin/env python
"""Copy a model file at half precision, as the shipped ones are stored."""

import argparse
import sys

from panoomni.cli.main import run_command
from panoomni.models.model_file import load_model, save_model


def publish(args: argparse.Namespace) -> int:
    save_model(load_model(args.in_file).half(), args.out_file)
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("in_file")
    parser.add_argument("out_file")
    parser.set_defaults(run=publish)
    sys.exit(run_command(parser.parse_args()))
