"""A log that is short enough to read, and visualization back ends that keep runs and stages apart."""

import copy
import logging
import re
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.logging.logger import MMFormatter, MMLogger
from mmengine.visualization import Visualizer

from panoomni.io.tables import as_text

HEADLINE = re.compile(r"mAP_[\d.]+|pano/(mAP|NDS3?|mATE|mAOE)|depth/.*")
_LONG = {"environment.txt": r"\n-+\nSystem environment:", "config.txt": "Config:\n", "hooks.txt": "Hooks will be exec"}
_ROUTINE = re.compile(
    r'Exp name: |Distributed training is not used|"(FileClient|HardDiskBackend)" (will be|is the alias)'
    r"|Checkpoints will be saved|`save_param_scheduler` is True|The previous best checkpoint"
)
_SCORES = re.compile(r"((?:Epoch|Iter)\((?:val|test)\)[\[\]\d/ ]+\])\s+(.*)", re.DOTALL)
_MOST_SCORES = 12


class _HeadlineFormatter(MMFormatter):
    """Cuts an evaluation's line, which may hold a hundred scores, down to the headline ones."""

    def format(self, record: logging.LogRecord) -> str:
        line = _SCORES.fullmatch(record.getMessage())
        scores = line[2].split("  ") if line else []
        main = [one for one in scores if HEADLINE.fullmatch(one.partition(": ")[0])]
        if line and main and len(scores) > _MOST_SCORES:
            record = copy.copy(record)
            record.msg, record.args = f"{line[1]}  {'  '.join(main)}  (the log file has every score)", ()
        return super().format(record)


def shorten(logger: MMLogger, folder: Path) -> None:
    """Send mmengine's long listings to files of their own in `folder`, and its routine lines to the log file alone."""

    def divert(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        name = next((name for name, start in _LONG.items() if re.match(start, text)), None)
        if name and is_main_process():
            (folder / name).write_text(text.strip() + "\n", encoding="utf-8")
        return name is None

    logger.filters = [divert]  # mmengine gives two runs of one name, in one second, the same logger
    terminal = logger.handlers[0]
    terminal.addFilter(lambda record: not _ROUTINE.match(record.getMessage()))
    terminal.setFormatter(_HeadlineFormatter(color=True, datefmt="%m/%d %H:%M:%S"))


def _is_wandb(backend: Any) -> bool:
    return isinstance(backend, Mapping) and "WandbVisBackend" in str(backend.get("type"))


def own_visualizer(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A visualizer's config under a name that is free. mmengine would return the visualizer of an earlier run."""
    settings = copy.deepcopy(dict(settings))
    if "name" not in settings or Visualizer.check_instance_created(settings["name"]):
        settings["name"] = f"visualizer_{uuid.uuid4().hex}"
    return settings


def name_wandb_runs(cfg: Any, group: str, part: str) -> None:
    """Make the Weights & Biases run of `cfg` the `part`, such as a stage, of a `group` of runs."""
    given_backends = (cfg.get("visualizer") or {}).get("vis_backends") or ()
    backends: Sequence[Any] = [given_backends] if isinstance(given_backends, Mapping) else given_backends
    for backend in filter(_is_wandb, backends):
        given = dict(backend.get("init_kwargs") or {})
        given |= {"group": given.get("group", group), "name": f"{given.get('name', group)}/{part}"}
        backend["init_kwargs"] = given | ({"id": f"{given['id']}-{part}"} if given.get("id") else {})


def stage_table(stages: Sequence[tuple[str, Mapping[str, Any], Mapping[str, float]]]) -> str:
    """A row for each stage, from its name, the checkpoint that it handed on, and that one's validation scores."""
    keys = list(dict.fromkeys(key for *_, scores in stages for key in scores if HEADLINE.fullmatch(key)))
    rows = [["stage", "epoch", "step", "minutes", "loss", *keys]]
    for name, checkpoint, scores in stages:
        logged, meta = checkpoint.get("message_hub", {}).get("log_scalars", {}), checkpoint["meta"]
        rows.append([name, str(meta.get("epoch", "-")), str(meta.get("iter", "-"))])
        rows[-1].append(f"{logged['train/time'].data[0].sum() / 60:.1f}" if "train/time" in logged else "-")
        rows[-1].append(f"{logged['train/loss'].mean(50):.3f}" if "train/loss" in logged else "-")
        rows[-1] += [f"{scores[key]:.3f}" if key in scores else "-" for key in keys]
    return as_text(rows)
