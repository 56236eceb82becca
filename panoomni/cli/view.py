"""`panoomni view`."""

import argparse
import signal
import threading
import time
import webbrowser
from pathlib import Path

from panoomni.errors import PanoOmniError


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the view command."""
    add = parser.add_argument
    add("result", type=Path, metavar="RESULT", help="detect's --out-dir, a map's folder, or one .json or .jsonl")
    add("--image", type=Path, metavar="FILE", help="the photo or video, if it has moved")
    add("--port", type=int, default=8080, help="on 127.0.0.1; the next free one is taken (default: %(default)s)")
    add("--no-browser", action="store_true", help="only print the address")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from panoomni.viz.viewer import Viewer
    from panoomni.viz.viewer.library import viewable

    if not (paths := viewable(args.result)):
        raise PanoOmniError(f"There is no result at {args.result}. Give the --out-dir of `panoomni detect`.")
    maps = sum(path.is_dir() for path in paths)
    if args.image and max(maps, len(paths) - maps) > 1:  # a video has both a map and a result
        raise PanoOmniError("--image belongs to one result. Name its .json file, or its map's folder.")
    if not 0 <= args.port < 2**16:
        raise PanoOmniError(f"--port {args.port} is not from 0 to 65535.")
    viewer, stops = Viewer(paths, args.image, args.port), list[int]()
    # Closing the terminal saves as Ctrl+C does, and a second Ctrl+C does not cut the saving short.
    signals = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    earlier = {one: signal.signal(one, lambda number, _: stops.append(number)) for one in signals}
    try:
        print(f"Open {viewer.url} in a browser. Ctrl+C saves any corrections and stops it.", flush=True)
        if not args.no_browser:
            threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
        while not stops:
            time.sleep(0.1)
    finally:
        said, is_saved = viewer.close()
        for one, handler in earlier.items():
            signal.signal(one, handler)
    for sentence in said:
        print(sentence)
    return int(not is_saved)
