"""The entry point: it picks a command, and turns errors that the user can put right into one message."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from panoomni import __version__
from panoomni.cli import cache, configs, convert, detect, evaluate, experiments, export, labels, report, stack, view
from panoomni.cli.allocator import collect_less_often, keep_freed_memory, without_teardown
from panoomni.errors import PanoOmniError


def build_parser() -> argparse.ArgumentParser:
    """The parser of every command. Each sets `run`, which takes the arguments and returns the exit status."""
    parser = argparse.ArgumentParser("panoomni", description="3D object detection from one 360-degree panorama.")
    parser.add_argument("--version", action="version", version=f"panoomni {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary, configure in (
        ("detect", "find the objects in 360 photos and videos", detect.configure),
        ("view", "show results and maps in 3D in a browser, and correct them", view.configure),
        ("setup", "install the mmdet3d stack, which training needs", stack.configure_setup),
        ("doctor", "say what works here, and the remedy for what does not", stack.configure_doctor),
        ("labels", "exchange boxes with the tools that people label in", labels.configure),
        ("convert", "make a dataset's info files", convert.configure),
        ("cache", "compute features in a separate environment", cache.configure),
        ("configs", "print the folder of the installed configs, to inherit from", configs.configure),
        ("train", "train a config", experiments.configure_train),
        ("test", "evaluate a checkpoint", experiments.configure_test),
        ("evaluate", "score a results file from any codebase", evaluate.configure),
        ("export", "write a model as an offline bundle of ONNX graphs", export.configure),
        ("report", "compare tested runs in tables and plots", report.configure),
    ):
        configure(commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """The `panoomni` command. Returns its exit status."""
    if argv is None:  # no other program shares the process
        collect_less_often()
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    args = build_parser().parse_args(argv)
    is_script = Path(getattr(sys.modules["__main__"], "__file__", "")).name == "panoomni"
    if argv is None and is_script and sys.argv[1] == "detect":
        return without_teardown(lambda: run_command(args))
    return run_command(args)


def run_command(args: argparse.Namespace) -> int:
    """Run a parsed command, and return its exit status."""
    keep_freed_memory()
    try:
        return int(args.run(args))
    except PanoOmniError as error:
        # A data-loading worker's error arrives with its traceback in front of the message.
        message = str(error).rpartition(f"{PanoOmniError.__name__}: ")[2].strip()
    except OSError as error:
        message = f"{error}."
    except KeyboardInterrupt:
        return 130
    print(f"error: {message}", file=sys.stderr)
    return 1
