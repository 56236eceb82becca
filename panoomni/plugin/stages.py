"""Training in stages, each an ordinary mmengine run in a folder of its own."""

import filecmp
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS
from torch import nn

from panoomni.errors import PanoOmniError
from panoomni.io.reports import read_report
from panoomni.models.model_file import SUFFIX
from panoomni.models.network import check_part
from panoomni.plugin.checkpoints import load_whole, read_checkpoint
from panoomni.plugin.logs import name_wandb_runs, stage_table
from panoomni.plugin.resuming import bring_checkpoints, planned_lengths
from panoomni.plugin.runner import PanoRunner
from panoomni.plugin.work_dirs import (
    copy_checkpoint,
    last_whole_checkpoint,
    new_earlier_folder,
    on_first_rank,
    set_aside,
)

RESULT = "best.pth"  # in a stage's folder it also marks the stage as finished
_Plan = tuple[list[str], str | Path | None, bool]


def _same(first: Path, second: Path) -> bool:
    filecmp.clear_cache()
    return first.exists() and second.exists() and filecmp.cmp(first, second, shallow=False)


class _ValidateIfIdle(Hook):
    """A run that resumes with no step left may have been killed before its last validation."""

    priority = "LOWEST"

    def before_train(self, runner: Any) -> None:
        self.first_step = runner.iter

    def after_train(self, runner: Any) -> None:
        if runner.iter == self.first_step and runner.val_loop is not None:
            runner.val_loop.run()


@RUNNERS.register_module()
class StagedRunner(PanoRunner):
    """Trains the parts named in the config's `stages` in the model's order, each from the one before's best.

    `stages` maps a part's name to what its run changes in the config, or to None to leave it out. `only_stages` lists
    the ones to run now. A stage runs in `work_dir/<name>`, and the latest result is also `work_dir/best.pth`, unless
    that is an earlier run's, which stays until this one has finished.
    """

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        return model.to(get_device())  # each stage builds and wraps its own

    def build_visualizer(self, visualizer: Any = None) -> Any:
        built = super().build_visualizer(visualizer)
        built.add_config = lambda _: None  # it would open a run in each back end, beside or in place of the stages'
        return built

    def _find_start(self) -> tuple[str | Path | None, bool]:
        return self._load_from, False  # each stage resumes in its own folder

    def _train(self) -> nn.Module:
        names, start, resume = on_first_rank(self._plan)  # one rank decides, since deciding moves folders
        for name in names:
            self._train_stage(name, start, resume)
            start, resume = self._folder(name) / RESULT, False
            on_first_rank(partial(self._publish, start, finished=False))
        assert isinstance(start, Path)
        self._load_from = str(start)
        self.model = self.wrap_model(None, self.build_model(self.cfg.model))  # with the parts that are trained now
        # Not `load_checkpoint`: this runner's hooks have not run, and EMAHook has no model to load into.
        checkpoint = read_checkpoint(start)
        if self.has_network:
            load_whole(self.detector, checkpoint, str(start))
        else:
            self.detector.load_state_dict(checkpoint["state_dict"])
        on_first_rank(partial(self._publish, start, finished=True))
        result = Path(self.work_dir, RESULT)
        self._has_loaded, self.weights_file = True, str(result)
        if not names:
            self.logger.info("Nothing is left to resume. To go on, give a stage more epochs than it has had.")
        if self.rank == 0:
            done = [name for name in self.detector.part_names if (self._folder(name) / RESULT).exists()]
            self.logger.info(f"What each stage handed on:\n{stage_table([self._outcome(name) for name in done])}")
        for_detect = f", and {result.with_suffix(SUFFIX)} for `panoomni detect`" if self.has_network else ""
        self.logger.info(f"Training is finished: {result}{for_detect}.")
        return self.model

    def _folder(self, name: str) -> Path:
        return Path(self.work_dir, name)

    def _outcome(self, name: str) -> tuple[str, dict[str, Any], Mapping[str, float]]:
        """A finished stage's checkpoint without its weights, and its validation scores if it has any."""
        checkpoint, report = read_checkpoint(self._folder(name) / RESULT), self._folder(name) / "report_val.json"
        notes = {key: checkpoint.get(key, {}) for key in ("meta", "message_hub")}
        with suppress(PanoOmniError):  # it may not have been validated
            if ((last := read_report(report)).weights or {}).get("step") == notes["meta"].get("iter"):
                return name, notes, last.metrics
        # A best checkpoint is saved just after its validation, and holds the scores.
        logged = notes["message_hub"].get("log_scalars", {}) if any(report.parent.glob("best_*.pth")) else {}
        return name, notes, {key[4:]: one.current() for key, one in logged.items() if key.startswith("val/")}

    @cached_property
    def _earlier(self) -> Path:
        return new_earlier_folder(Path(self.work_dir), self.timestamp)

    def _publish(self, result: Path, *, finished: bool) -> None:
        """Make a stage's `result` that of the work directory. The one there is kept, unless a stage has it too."""
        top = Path(self.work_dir, RESULT)
        there = [path for path in (top, top.with_suffix(SUFFIX)) if path.exists()]
        if top in there and _same(top, result) and top.with_suffix(SUFFIX).exists() == self.has_network:
            return
        results = [self._folder(name) / RESULT for name in self.detector.part_names]
        spare = all(any(_same(path, one.with_suffix(path.suffix)) for one in results) for path in there)
        if spare or finished:
            outdated = [*([] if spare else there), *top.parent.glob("report_*.json")]
            copy_checkpoint(result, top, partial(set_aside, outdated, self._earlier))
            if outdated:
                self.logger.info(f"The earlier {', '.join(path.name for path in outdated)}: now in {self._earlier}")

    def _plan(self) -> _Plan:
        """The stages to run, the checkpoint that the first starts from, and whether it resumes from it."""
        parts = self.detector.part_names
        staged = [check_part(name, parts) for name, changes in self.cfg.stages.items() if changes is not None]
        # The model's order, because mmengine sorts the keys of a config that it saves.
        order = [name for name in parts if name in staged]
        only = self.cfg.get("only_stages") or [name for name in order if name not in self.detector.ready_parts]
        only = [only] if isinstance(only, str) else only
        if not only or set(only) - set(order):
            raise PanoOmniError(f"Cannot run the stages {list(only)}: the config's `stages` are {order}.")
        names = [name for name in order if name in only]
        start: str | Path | None = self._load_from
        if self._resume and start:
            given = read_checkpoint(start)
            stage = given["meta"]["panoomni"].get("stage")
            if stage not in names or "optimizer" not in given:
                raise PanoOmniError(f"Cannot resume from {start}. Give an epoch_N.pth of one of {names}.")
            return self._plan_resuming(order, names[names.index(stage) :], Path(start))
        if self._resume:
            unfinished = next((name for name in names if not self._is_finished(name)), None)
            if unfinished is None:
                return [], self._folder(names[-1]) / RESULT, False
            start = self.cfg.get("start_from") if unfinished == names[0] else None
            names = names[names.index(unfinished) :]
            if checkpoint := last_whole_checkpoint(self._folder(unfinished)):
                return self._plan_resuming(order, names, checkpoint)
            if (result := self._folder(unfinished) / RESULT).exists():
                raise PanoOmniError(
                    f"The stage '{unfinished}' cannot be made longer: {result.parent} has no whole epoch_N.pth left. "
                    f"Train it anew from its result, with --stage {unfinished} --cfg-options load_from={result} and "
                    "no --resume."
                )
        if start and self.has_network:
            read_checkpoint(start)  # a bad file is refused before any folder moves
        if not start:
            before = [name for name in order[: order.index(names[0])] if name not in self.detector.ready_parts]
            results = (self._folder(name) / RESULT for name in reversed(before))
            start = next((path for path in results if path.exists()), None)
        return names, self._set_aside(order[order.index(names[0]) :], start), False

    def _is_finished(self, name: str) -> bool:
        """Whether the stage has a result, from a run at least as long as the config now asks."""
        if not (result := self._folder(name) / RESULT).exists():
            return False
        last = read_checkpoint(last_whole_checkpoint(result.parent) or result)
        planned, wanted = planned_lengths(last, self._stage_config(name).train_cfg)
        return planned >= wanted

    def _plan_resuming(self, order: list[str], names: list[str], start: Path) -> _Plan:
        """A stage goes on in its own folder only from its last checkpoint, and only if it has no result to lose."""
        folder = self._folder(names[0])
        last = None if (folder / RESULT).exists() else last_whole_checkpoint(folder)
        in_place = last is not None and last.resolve() == start.resolve()
        moved = self._set_aside(order[order.index(names[0]) + in_place :], start)
        if not in_place and moved:  # so that --resume finds it, whenever this run is killed
            info = read_checkpoint(moved)["message_hub"]["runtime_info"]
            moved = bring_checkpoints(info, Path(moved), folder).get("last_ckpt", moved)
        return names, moved, True

    def _set_aside(self, names: list[str], start: str | Path | None) -> str | Path | None:
        """Move stages that are about to be outdated, so that they are neither lost nor resumed. Follows `start`."""
        for folder in map(self._folder, names):
            if any(folder.glob("*.pth")):
                start = set_aside([folder], self._earlier, start)
                self.logger.info(
                    f"The earlier run of the stage '{folder.name}' is now in {self._earlier / folder.name}"
                )
        return start

    def _stage_config(self, name: str) -> Config:
        settings = {k: v for k, v in self.cfg.to_dict().items() if k not in ("stages", "only_stages", "start_from")}
        cfg = Config(settings, filename=self.cfg.filename, format_python_code=False)
        cfg.merge_from_dict(self.cfg.stages[name])
        cfg.merge_from_dict({"model.train_cfg.stage": name})
        cfg.runner_type, cfg.experiment_name = "PanoRunner", f"{self.experiment_name}_{name}"
        cfg.work_dir = str(self._folder(name))
        name_wandb_runs(cfg, Path(self.work_dir).name, name)
        return cfg

    def _train_stage(self, name: str, start: str | Path | None, resume: bool) -> None:
        origin = f"{'resuming' if resume else 'starting'} from {start or 'untrained parts'}"
        self.logger.info(f"Stage '{name}', {origin}")
        cfg = self._stage_config(name)
        cfg.load_from, cfg.resume = start and str(start), resume
        runner = PanoRunner.from_cfg(cfg)
        if resume:
            runner.register_hook(_ValidateIfIdle())
        runner.train()
        on_first_rank(partial(self._hand_on, name, runner.message_hub))

    def _hand_on(self, name: str, hub: Any) -> None:
        saved = (self._folder(name) / Path(hub.get_info(key) or "-").name for key in ("best_ckpt", "last_ckpt"))
        best = next((path for path in saved if path.exists()), None)
        if best is None:
            raise PanoOmniError(f"The stage '{name}' saved no checkpoint. Restore default_hooks.checkpoint.")
        copy_checkpoint(best, self._folder(name) / RESULT)
