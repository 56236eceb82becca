"""`panoomni convert`, which is also tools/create_data.py."""

import argparse
import importlib
import os
from pathlib import Path

from panoomni.data.converters import DATASETS


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the convert command."""
    parser.add_argument("dataset", choices=DATASETS)
    parser.add_argument("--root-path", type=Path, metavar="DIR", help="the dataset as downloaded; it is only read")
    parser.add_argument("--out-dir", type=Path, metavar="DIR", help="default: data/DATASET, where the configs look")
    parser.add_argument("--extra-tag", metavar="TAG", help="the info files are TAG_infos_SPLIT.pkl (default: DATASET)")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 4), help="default: %(default)s")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    converter = importlib.import_module(f"panoomni.data.converters.{args.dataset}")
    out_dir = args.out_dir or Path("data", args.dataset)
    converter.convert(args.root_path, out_dir, args.extra_tag or args.dataset, args.workers)
    return 0
