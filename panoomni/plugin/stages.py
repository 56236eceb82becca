"""Training in stages, each an ordinary mmengine run in a folder of its own."""

import shutil
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import barrier, broadcast_object_list, is_main_process
from mmengine.registry import RUNNERS
from torch import nn

from panoomni.errors import PanoOmniError
from panoomni.models.model_file import SUFFIX
from panoomni.models.network import check_part
from panoomni.paths import atomic_write
from panoomni.plugin.checkpoints import read_checkpoint
from panoomni.plugin.runner import PanoRunner

RESULT = "best.pth"  # in a stage's folder it also marks the stage as finished


def _copy_result(checkpoint: Path, folder: Path) -> None:
    for suffix in filter(lambda suffix: checkpoint.with_suffix(suffix).exists(), (SUFFIX, checkpoint.suffix)):
        with atomic_write((folder / RESULT).with_suffix(suffix)) as partial:
            shutil.copyfile(checkpoint.with_suffix(suffix), partial)


@RUNNERS.register_module()
class StagedRunner(PanoRunner):
    """Trains the parts named in the config's `stages` in the model's order, each from the one before's best.

    `stages` maps a part's name to what its run changes in the config, or to None to leave it out. `only_stages` lists
    the ones to run now. A stage runs in `work_dir/<name>`, and the latest result is also `work_dir/best.pth`.
    """

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        return model.to(get_device())  # each stage builds and wraps its own

    def train(self) -> nn.Module:
        plan: list[Any] = [self._plan() if is_main_process() else None]
        broadcast_object_list(plan)  # one rank decides, since deciding moves folders
        names, start, resume = plan[0]
        for name in names:
            self._train_stage(name, start, resume)
            start, resume = self._folder(name) / RESULT, False
        self.load_checkpoint(str(start))
        result = Path(self.work_dir, RESULT)
        if is_main_process():
            _copy_result(start, result.parent)
        for_detect = f", and {result.with_suffix(SUFFIX)} for `panoomni detect`" if self.is_ours else ""
        self.logger.info(f"Training is finished: {result}{for_detect}.")
        return self.model

    def _folder(self, name: str) -> Path:
        return Path(self.work_dir, name)

    def _plan(self) -> tuple[list[str], str | Path | None, bool]:
        """The stages to run, the checkpoint that the first starts from, and whether it resumes from it."""
        parts = self.detector.part_names
        staged = [check_part(name, parts) for name, changes in self.cfg.stages.items() if changes is not None]
        # The model's order, because mmengine sorts the keys of a config that it saves.
        order = [name for name in parts if name in staged]
        only = self.cfg.get("only_stages") or [name for name in order if name not in self.detector.ready_parts]
        only = [only] if isinstance(only, str) else only
        if not only or set(only) - set(order):
            raise PanoOmniError(f"Cannot run the stages {list(only)}: the config's `stages` are {order}.")
        names, start = [name for name in order if name in only], self._load_from
        if start and (self.is_ours or self._resume):
            given = read_checkpoint(start)  # a bad file is refused before any folder moves
            stage = given["meta"]["panoomni"].get("stage")
            if self._resume:
                if stage not in names or "optimizer" not in given:
                    raise PanoOmniError(f"Cannot resume from {start}. Give an epoch_N.pth of one of {names}.")
                self._set_aside(order[order.index(stage) + 1 :], start)
                (self._folder(stage) / RESULT).unlink(missing_ok=True)
                return names[names.index(stage) :], start, True
        elif self._resume:
            unfinished = [name for name in names if not (self._folder(name) / RESULT).exists()]
            if not unfinished:
                return [], self._folder(names[-1]) / RESULT, False
            names = names[names.index(unfinished[0]) :]
            if checkpoint := self._last_whole_checkpoint(names[0]):
                return names, checkpoint, True
        if not start:
            before = [name for name in order[: order.index(names[0])] if name not in self.detector.ready_parts]
            results = (self._folder(name) / RESULT for name in reversed(before))
            start = next((path for path in results if path.exists()), None)
        return names, self._set_aside(order[order.index(names[0]) :], start), False

    def _last_whole_checkpoint(self, name: str) -> Path | None:
        numbered = [path for kind in ("epoch", "iter") for path in self._folder(name).glob(f"{kind}_*[0-9].pth")]
        for path in sorted(numbered, key=lambda path: (len(path.name), path.name), reverse=True):
            try:
                read_checkpoint(path)
            except PanoOmniError as error:
                self.logger.warning(f"Passing over a checkpoint. {error}")
            else:
                return path
        return None

    def _set_aside(self, names: list[str], start: str | Path | None) -> str | Path | None:
        """Move stages that are about to be outdated, so that they are neither lost nor resumed. Follows `start`."""
        for folder in map(self._folder, names):
            if any(folder.glob("*.pth")):
                kept = Path(self.work_dir, "earlier", self.timestamp, folder.name)
                kept.parent.mkdir(parents=True, exist_ok=True)
                if start and Path(start).resolve().is_relative_to(folder.resolve()):
                    start = kept / Path(start).resolve().relative_to(folder.resolve())
                folder.rename(kept)
                self.logger.info(f"The earlier run of the stage '{folder.name}' is now in {kept}")
        return start

    def _train_stage(self, name: str, start: str | Path | None, resume: bool) -> None:
        origin = f"{'resuming' if resume else 'starting'} from {start or 'untrained parts'}"
        self.logger.info(f"Stage '{name}', {origin}")
        settings = {key: value for key, value in self.cfg.to_dict().items() if key not in ("stages", "only_stages")}
        cfg = Config(settings, filename=self.cfg.filename, format_python_code=False)
        cfg.merge_from_dict(self.cfg.stages[name])
        cfg.merge_from_dict({"model.train_cfg.stage": name})
        cfg.runner_type, cfg.experiment_name = "PanoRunner", f"{self.experiment_name}_{name}"
        cfg.work_dir, cfg.load_from, cfg.resume = str(self._folder(name)), start and str(start), resume
        steps_done = read_checkpoint(cfg.load_from)["meta"]["iter"] if resume else None
        runner = PanoRunner.from_cfg(cfg)
        runner.train()
        hub = runner.message_hub
        if runner.iter == steps_done and runner.val_loop is not None:
            runner.val_loop.run()  # no step was left, and the run may have been killed before its last validation
        if is_main_process():
            saved = (self._folder(name) / Path(hub.get_info(key) or "-").name for key in ("best_ckpt", "last_ckpt"))
            best = next((path for path in saved if path.exists()), None)
            if best is None:
                raise PanoOmniError(f"The stage '{name}' saved no checkpoint. Restore default_hooks.checkpoint.")
            for folder in (Path(self.work_dir), self._folder(name)):
                _copy_result(best, folder)
        barrier()
