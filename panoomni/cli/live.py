"""`panoomni detect` on a live source: one line of JSON for each frame."""

import argparse
import array
import os
import select
import stat
import sys
from collections.abc import Callable
from contextlib import closing, redirect_stdout, suppress
from io import UnsupportedOperation
from typing import TYPE_CHECKING, TextIO

from panoomni.errors import PanoOmniError
from panoomni.io.live_address import LiveAddress

if TYPE_CHECKING:
    from panoomni.apis.inference import Detector
    from panoomni.io.capture import Capture

_POLL_MS = 5


def _check(args: argparse.Namespace) -> None:
    if len(args.paths) > 1:
        raise PanoOmniError("A live source runs on its own. Start another command for the other inputs.")
    LiveAddress.parse(args.paths[0])
    names = ("poses", "depth", "export", "resume", "search_all", "trust_poses", "pose_start")
    given = {name.replace("_", "-"): getattr(args, name) for name in names} | {"pose-scale": args.pose_scale != 1}
    given |= {"every": args.every != 1, "out-dir": str(args.out_dir) != "outputs"}
    for flag in filter(given.get, given):
        raise PanoOmniError(
            f"--{flag} is for files. A live source takes its newest frame each time, and prints its results. Leave "
            "the flag out."
        )


def _wait_until_read(out: TextIO) -> None:
    """A pipe holds dozens of lines, which would all be stale by the time that a slow reader came to them."""
    with suppress(UnsupportedOperation):  # it is no file
        if sys.platform == "linux" and stat.S_ISFIFO(os.fstat(out.fileno()).st_mode):
            import fcntl
            import termios

            closed, unread = select.poll(), array.array("i", [0])
            closed.register(out, select.POLLERR)
            while not fcntl.ioctl(out, termios.FIONREAD, unread) and unread[0]:
                if closed.poll(_POLL_MS):
                    raise BrokenPipeError


def run(
    args: argparse.Namespace,
    read_capture: Callable[[argparse.Namespace], "Capture"],
    load_detector: Callable[[argparse.Namespace], "Detector"],
) -> int:
    """Print results until the source ends, the reader goes or the user stops it. All three give the status 0."""
    _check(args)
    out = sys.stdout
    try:
        from panoomni.io.results import json_line

        with redirect_stdout(sys.stderr):  # a library's prints must not get among the lines
            capture = read_capture(args)
            with closing(load_detector(args).stream(args.paths[0], **vars(capture))) as results:
                for result in results:
                    out.write(json_line(result.to_json()))
                    out.flush()
                    _wait_until_read(out)
            print("The source ended its stream.")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())  # or Python's last flush fails too
    except KeyboardInterrupt:
        pass
    return 0
