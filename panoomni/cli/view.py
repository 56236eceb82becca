"""`panoomni view`."""

import argparse
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

from panoomni.errors import PanoOmniError


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the view command."""
    add = parser.add_argument
    add("result", type=Path, metavar="RESULT", help="a .json or .jsonl that detect wrote, or its --out-dir")
    add("--image", type=Path, metavar="FILE", help="the photo or video, if it has moved")
    add("--port", type=int, default=8080, help="on 127.0.0.1; the next free one is taken (default: %(default)s)")
    add("--no-browser", action="store_true", help="only print the address")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from panoomni.io.results import result_files
    from panoomni.viz.viewer import Viewer

    folder = args.result / "preds" if (args.result / "preds").is_dir() else args.result
    results = result_files(folder) if folder.is_dir() else [folder] if folder.is_file() else []
    if not results:
        raise PanoOmniError(f"There is no result at {args.result}. Give a file that `panoomni detect` wrote in preds/.")
    if args.image and len(results) > 1:
        raise PanoOmniError("--image belongs to one result. Name its .json file.")
    if not 0 <= args.port < 2**16:
        raise PanoOmniError(f"--port {args.port} is not from 0 to 65535.")
    viewer = Viewer(results, args.image, args.port)
    print(f"Open {viewer.url} in a browser. Ctrl+C stops it.", flush=True)
    if not args.no_browser:
        threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
    viewer.server.stop()
    return 0
