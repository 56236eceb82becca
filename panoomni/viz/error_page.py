"""The error analysis of one or two runs, as one HTML page that needs no other file and runs no script."""

import base64
import io
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from panoomni.geometry.camera import ERPCamera
from panoomni.io.tables import printable
from panoomni.metrics.breakdown import CAUSES, CORRECT, Breakdown, Losses
from panoomni.metrics.frames import Floats, FrameInfo
from panoomni.paths import ASSETS, atomic_write
from panoomni.viz.birds_eye import draw_birds_eye
from panoomni.viz.panorama import draw_on_panorama
from panoomni.viz.style import Mark

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_RUN_COLOURS = ("#0072b2", "#d55e00")
_COLOURS = {
    "found object": (255, 255, 255),
    "object not found": (240, 228, 66),
    "true positive": (86, 180, 233),
    "false positive": (255, 70, 70),
}
_BINS, _LEAST_IN_BIN, _WORST, _MOST_APART = 8, 10, 6, 3
_WIDTH_PX, _BIRDS_EYE_PX, _MAX_DRAWN = 1400, 400, 60


@dataclass(frozen=True)
class Analysed:
    """One run on the page.

    Attributes:
        name: The run's name.
        losses: As `Breakdown.losses` gives them.
        breakdown: Its judged frames, or None if its report holds no boxes.
    """

    name: str
    losses: Mapping[str, tuple[Losses, Mapping[str, Losses]]]
    breakdown: Breakdown | None = None


def _data_url(kind: str, save: Callable[[io.BytesIO], object]) -> str:
    save(buffer := io.BytesIO())
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _jpeg(image: Image.Image) -> str:
    return _data_url("jpeg", lambda buffer: image.save(buffer, "JPEG", quality=80, subsampling=0))


def bin_errors(values: Floats, errors_m: Floats, edges: Floats) -> list[dict[str, float] | None]:
    """For each bin of `values` (K,): `count`, the median value `at`, and `errors_m`'s quartiles and median `size`."""
    index, bins = np.digitize(values, edges[1:-1]), list[dict[str, float] | None]()
    for rows in (index == one for one in range(len(edges) - 1)):
        if not rows.any():
            bins.append(None)
            continue
        quartiles = dict(zip(("low", "median", "high"), np.quantile(errors_m[rows], [0.25, 0.5, 0.75]), strict=True))
        more = {"count": int(rows.sum()), "at": np.median(values[rows]), "size": np.median(np.abs(errors_m[rows]))}
        bins.append(quartiles | more)
    return bins


def _range_section(runs: Sequence[Analysed]) -> dict[str, Any] | None:
    errors = [run.breakdown.range_errors() if run.breakdown else np.zeros((0, 3)) for run in runs]
    if not len(every := np.concatenate(errors)):
        return None
    figure, tables = Figure((11, 3.6), layout="constrained"), []
    count = int(np.clip(max(map(len, errors)) // _LEAST_IN_BIN, 1, _BINS))
    panels = figure.subplots(1, 2, sharey=True)
    for axis, (panel, title) in enumerate(zip(panels, ("True range (m)", "Latitude (deg)"), strict=True)):
        edges = np.quantile(every[:, axis], np.linspace(0, 1, count + 1))
        binned = [bin_errors(rows[:, axis], rows[:, 2], edges) for rows in errors]
        for bins, colour in zip(binned, _RUN_COLOURS, strict=False):
            at, low, median, high = ([one[key] for one in bins if one] for key in ("at", "low", "median", "high"))
            panel.fill_between(at, low, high, color=colour, alpha=0.18, linewidth=0)
            panel.plot(at, median, "o-", color=colour)
        panel.axhline(0, color="0.4", linewidth=0.8)
        panel.set_xlabel(title)
        spans = [f"{low:.1f} to {high:.1f}" for low, high in pairwise(edges)]
        tables.append((title, list(zip(spans, zip(*binned, strict=True), strict=True))))
    panels[0].set_ylabel("Predicted less true range (m)")
    return {"plot": _data_url("png", lambda buffer: figure.savefig(buffer, format="png", dpi=120)), "tables": tables}


def _draw(breakdown: Breakdown, index: int, image: Image.Image | None, reach_m: float) -> dict[str, Any]:
    frame, (rows, causes, unfound) = breakdown.frames[index].frame, breakdown.outcome(index)
    boxes = np.concatenate([frame.true_boxes, frame.boxes[rows[:_MAX_DRAWN]]])
    kinds = ["object not found" if lost else "found object" for lost in unfound]
    kinds += ["true positive" if cause == CORRECT else "false positive" for cause in causes[:_MAX_DRAWN]]
    fronts = breakdown.scored.protocol is not None
    marks = [
        Mark(box, _COLOURS[kind], has_front=fronts)
        for box, kind in zip(torch.from_numpy(boxes).float(), kinds, strict=True)
    ]
    wrong = Counter(CAUSES[cause] for cause in causes if cause != CORRECT)
    return {
        "panorama": image and _jpeg(draw_on_panorama(image, ERPCamera(*frame.info.lat_range_deg), marks)),
        "birds_eye": _jpeg(draw_birds_eye(marks, _BIRDS_EYE_PX, reach_m)),
        "found": int((~unfound).sum()),
        "objects": len(unfound),
        "wrong": wrong.most_common(),
    }


def _galleries(
    runs: Sequence[Analysed], read_image: Callable[[FrameInfo], NDArray[np.uint8] | None]
) -> list[tuple[str, list[dict[str, Any]]]]:
    judged = [(run.name, run.breakdown) for run in runs if run.breakdown]
    if not judged:
        return []

    def shown(index: int) -> dict[str, Any]:
        frames = [one.frames[index].frame for _, one in judged]
        image = None
        if (rgb := next((rgb for frame in frames if (rgb := read_image(frame.info)) is not None), None)) is not None:
            image = Image.fromarray(rgb).resize((_WIDTH_PX, max(round(_WIDTH_PX * len(rgb) / rgb.shape[1]), 1)))
        # Both runs get one scale.
        drawn = [one.frames[index].frame.boxes[one.outcome(index)[0][:_MAX_DRAWN]] for _, one in judged]
        boxes = np.concatenate([frames[0].true_boxes, *drawn])
        reach_m = float((np.abs(boxes[:, :2]).max(1) + np.hypot(boxes[:, 3], boxes[:, 4]) / 2).max(initial=0))
        views = [{"name": name, **_draw(one, index, image, reach_m)} for name, one in judged]
        return {"info": frames[-1].info, "views": views}

    errors = [one.frame_errors() for _, one in judged]
    rankings = [(f"The worst frames of {judged[-1][0]}", errors[-1], _WORST)]
    if len(judged) == 2:
        rankings.append((f"Where {judged[1][0]} gains most", errors[0] - errors[1], _MOST_APART))
        rankings.append((f"Where {judged[1][0]} loses most", errors[1] - errors[0], _MOST_APART))
    return [
        (title, [shown(index) for index in np.argsort(-values, kind="stable")[:count] if values[index] > 0])
        for title, values, count in rankings
    ]


def write_error_page(
    path: Path, runs: Sequence[Analysed], data: str, read_image: Callable[[FrameInfo], NDArray[np.uint8] | None]
) -> None:
    """Write the page for one run, or for a baseline and a run that were tested on the same frames.

    Args:
        path: The HTML file.
        runs: The one or two runs.
        data: A sentence on what they were tested on.
        read_image: Gives a frame's level panorama as (H, W, 3) RGB, or None if it cannot be had.
    """
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: printable(value) if isinstance(value, str) and not value.isprintable() else value,
    )
    template = environment.from_string((ASSETS / "errors.html").read_text(encoding="utf-8"))
    page = template.render(
        runs=runs,
        data=data,
        run_colours=_RUN_COLOURS,
        colours=_COLOURS,
        ranges=_range_section(runs),
        galleries=_galleries(runs, read_image),
    )
    with atomic_write(path) as partial:
        partial.write_text(page, encoding="utf-8")
