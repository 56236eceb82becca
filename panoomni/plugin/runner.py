"""mmengine's Runner, made to work without a GPU and to be strict about checkpoints."""

import copy
import json
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import is_distributed, master_only
from mmengine.model import MMDistributedDataParallel, is_model_wrapper
from mmengine.registry import RUNNERS
from mmengine.runner import BaseLoop, EpochBasedTrainLoop, Runner, find_latest_checkpoint
from torch import nn

from panoomni.errors import PanoOmniError
from panoomni.models.migrations import FORMAT_VERSION, upgrade_checkpoint
from panoomni.models.model_file import SUFFIX, frozen_commits, save_model
from panoomni.models.panogsdet.splat_loss import SplatLoss
from panoomni.ops.conv import SubMConv3d, conv_backend
from panoomni.ops.determinism import RefusedOnCPU
from panoomni.ops.splat import splat_backend
from panoomni.paths import atomic_write
from panoomni.plugin.checkpoints import load_whole, read_checkpoint, unpickle_checkpoint
from panoomni.plugin.detectors import StagedDetector
from panoomni.plugin.from_labels import resolve_from_labels
from panoomni.plugin.guards import ExampleGuard, FiniteGuard, SafeCheckpointHook
from panoomni.plugin.hosts.unsupported import explain_pinhole_host
from panoomni.plugin.logs import own_visualizer, shorten
from panoomni.plugin.omniact3d import OmniAct3D
from panoomni.plugin.parts import select_parts
from panoomni.plugin.report import ReportHook
from panoomni.plugin.resuming import adopt_checkpoints, planned_lengths, replay_schedule
from panoomni.plugin.work_dirs import last_whole_checkpoint, new_earlier_folder, on_first_rank, set_aside, sole_use
from panoomni.stack.cuda import driver_problem

_CHECKPOINTS = [f"{kind}_*{suffix}" for kind in ("epoch", "iter", "best") for suffix in (".pth", SUFFIX)]


@RUNNERS.register_module()  # the root registry: mmdet3d's tools look for a runner_type there
class PanoRunner(Runner):
    """Uses gloo when there is no GPU, writes checkpoints whole with a model file beside each, and loads them whole.

    It keeps other runs out of its work directory, moves the checkpoints that it outdates to `earlier/`, and stops on
    NaN. With `resume` and no checkpoint yet, it starts from the config's `start_from`, as it would from `load_from`.

    It runs stock detectors too. They have no model file, and their checkpoints load as they do in mmengine.

    Attributes:
        weights_file: The file that the model's weights are from, until training changes them.
    """

    weights_file: str | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with ExitStack() as self._while_building:
            super().__init__(*args, **kwargs)

    @classmethod
    def from_cfg(cls, cfg: Any) -> Any:
        if cfg.get("resume") and not cfg.get("load_from") and "start_from" not in cfg:
            cfg, file = copy.deepcopy(cfg), getattr(cfg, "filename", None)
            if file and Path(file).is_file():  # mmdet3d's train.py has cleared load_from
                cfg.start_from = Config.fromfile(file, format_python_code=False).get("load_from")
        return super().from_cfg(resolve_from_labels(cfg))

    @property
    def detector(self) -> Any:
        """The model without its distributed wrapper."""
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def has_network(self) -> bool:
        """Whether the model is OmniAct3D or PanoGSDet, rather than a stock detector or a wrapper round one."""
        return isinstance(self.detector, StagedDetector)

    def _alone(self) -> AbstractContextManager[None]:
        return sole_use(Path(self.work_dir), *(self.cfg.get("stages") or ()))

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if self.launcher == "pytorch" and not is_distributed():
            gpus = torch.cuda.device_count()
            if gpus and (problem := driver_problem()):
                raise PanoOmniError(f"{problem} To use the CPU, set CUDA_VISIBLE_DEVICES to nothing.")
            if not gpus:
                torch.distributed.init_process_group("gloo")
            elif int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > gpus:
                raise PanoOmniError(f"There are more processes than this machine's {gpus} GPUs. Ask for {gpus}.")
        super().setup_env(env_cfg)
        self._while_building.enter_context(self._alone())  # the ranks are known, and nothing has been written

    def set_randomness(self, seed: int | None, diff_rank_seed: bool = False, deterministic: bool = False) -> None:
        if deterministic:  # cuBLAS reads it at its first call
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        super().set_randomness(seed, diff_rank_seed, deterministic)

    def build_logger(self, *args: Any, **kwargs: Any) -> Any:
        shorten(logger := super().build_logger(*args, **kwargs), Path(self._log_dir))
        return logger

    def build_visualizer(self, visualizer: Any = None) -> Any:
        return super().build_visualizer(own_visualizer(visualizer) if isinstance(visualizer, dict) else visualizer)

    def _reproducibly(self) -> AbstractContextManager[Any]:
        """Within this, a deterministic run on a GPU leaves to the CPU what torch would refuse."""
        return RefusedOnCPU() if self.deterministic and torch.cuda.is_available() else nullcontext()

    def _prepare_backends(self) -> None:
        """Compile the GPU libraries now, while no rank waits in a collective call, which would time out."""
        for kind, backend in ((SplatLoss, splat_backend), (SubMConv3d, conv_backend)):
            if torch.cuda.is_available() and any(isinstance(one, kind) for one in self.detector.modules()):
                backend(next(self.detector.parameters()).device)

    @master_only
    def dump_config(self) -> None:
        name = Path(self.cfg.filename).name if self.cfg.filename else f"{self.timestamp}.py"
        with atomic_write(Path(self.work_dir, name)) as partial:
            partial.write_text(self.cfg.dump(), encoding="utf-8")

    def register_default_hooks(self, hooks: Mapping[str, Any] | None = None) -> None:
        hooks = {"checkpoint": {"type": "CheckpointHook", "interval": 1}, **(hooks or {})}
        if isinstance(hooks["checkpoint"], Mapping) and hooks["checkpoint"].get("type") == "CheckpointHook":
            hooks["checkpoint"] = {**hooks["checkpoint"], "type": SafeCheckpointHook}
        own = {"finite": FiniteGuard(), "examples": ExampleGuard(), "report": ReportHook()}
        super().register_default_hooks({**own, **hooks})

    def build_model(self, model: Any) -> nn.Module:
        """Build only the parts that this run's stage and checkpoint call for."""
        if isinstance(model, Mapping):
            staged = "stages" in self.cfg
            model = {**model, **on_first_rank(lambda: select_parts(model, lambda: self._find_start()[0], staged))}
        explain_pinhole_host(built := super().build_model(model))
        return built

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if not self.distributed or torch.cuda.is_available():
            return super().wrap_model(model_wrapper_cfg, model)
        unused = self.cfg.get("find_unused_parameters", False)
        return MMDistributedDataParallel(module=model, broadcast_buffers=False, find_unused_parameters=unused)

    def train(self) -> nn.Module:
        if isinstance(self.detector, OmniAct3D):
            self.logger.info(self.detector.summary())
        with self._alone():
            return self._train()

    def _train(self) -> nn.Module:
        varies = getattr(self.train_dataloader.dataset, "variants", True) is None
        if self.has_network and self.detector.cache and varies:
            raise PanoOmniError(
                "The feature cache needs fixed variants of each image. Set train_dataloader.dataset.variants to 2, "
                "or model.cache to None."
            )
        self._expect_images(self.train_dataloader)
        if milestones := getattr(self.train_loop, "dynamic_milestones", None):
            # Early mmengine 0.10 does not validate at the end unless the interval happens to fall there.
            end = 1 + (self.max_epochs if isinstance(self.train_loop, EpochBasedTrainLoop) else self.max_iters)
            if end > milestones[-1]:
                milestones.append(end)
                self.train_loop.dynamic_intervals.append(1)
        self._load_from, self._resume = on_first_rank(self._make_room)
        self._prepare_backends()
        try:
            with self._reproducibly():
                return super().train()
        finally:
            self.weights_file = None

    def _find_start(self) -> tuple[str | Path | None, bool]:
        """The checkpoint that this run starts from, if any, and whether it resumes from it."""
        if self._load_from or not self._resume:
            return self._load_from, bool(self._resume)
        if last := last_whole_checkpoint(Path(self.work_dir)):
            return last, True
        noted = find_latest_checkpoint(self.work_dir)  # it may have a name or folder of its own
        return (noted, True) if noted and Path(noted).is_file() else (self.cfg.get("start_from"), False)

    def _make_room(self) -> tuple[str | None, bool]:
        """Set aside the checkpoints that this run would replace. Returns `_find_start`'s answer after that."""
        folder, (start, resume) = Path(self.work_dir), self._find_start()
        last = last_whole_checkpoint(folder) if resume else None
        outdated = [path for pattern in _CHECKPOINTS for path in folder.glob(pattern)]
        goes_on = resume and (last is None or Path(str(start)).resolve() == last.resolve())
        if outdated and not goes_on:
            if start and (self.has_network or resume):  # a bad file is refused before anything moves
                (read_checkpoint if self.has_network else unpickle_checkpoint)(start)
            kept = new_earlier_folder(folder, self.timestamp)
            start = set_aside([*outdated, *folder.glob("report_*.json"), *folder.glob("last_checkpoint")], kept, start)
            self.logger.info(f"The earlier run's checkpoints are now in {kept}")
        return str(start) if start else None, resume

    def resume(
        self, filename: str, resume_optimizer: bool = True, resume_param_scheduler: bool = True, **kwargs: Any
    ) -> None:
        """Go on from `filename`. If the run is now to be longer or shorter, it joins the schedule of that length."""
        is_file, schedulers = Path(filename).is_file(), self.param_schedulers
        planned, wanted = planned_lengths(
            unpickle_checkpoint(filename) if is_file else {}, self.cfg.get("train_cfg", {})
        )
        # The stored schedule ends where the run was to end, and would leave the further epochs at its least rate.
        replays = planned != wanted and isinstance(schedulers, list)
        replays = replays and not any(getattr(one, "need_val_args", False) for one in schedulers)
        groups = self.optim_wrapper.param_groups if replays else []
        rates = [{key: value for key, value in group.items() if key != "params"} for group in groups]
        super().resume(filename, resume_optimizer, resume_param_scheduler and not replays, **kwargs)
        if replays:
            for group, settings in zip(self.optim_wrapper.param_groups, rates, strict=True):
                group.update(settings)
            replay_schedule(schedulers, self.iter, len(self.train_dataloader))
        if is_file and not any(
            getattr(hook, "out_dir", None) for hook in self.hooks if isinstance(hook, SafeCheckpointHook)
        ):
            adopt_checkpoints(self.message_hub.runtime_info, Path(filename), Path(self.work_dir))

    def val(self) -> dict[str, float]:
        with self._alone(), self._reproducibly():
            return super().val()

    def test(self) -> dict[str, float]:
        with self._alone(), self._reproducibly():
            self._expect_images(self.test_dataloader)
            return super().test()

    def _expect_images(self, dataloader: Any) -> None:
        if self.has_network:
            self.detector.expect_images(len(dataloader.dataset))

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Load every weight of the model from `filename`, or refuse. Only a stage's new parts may be absent."""
        self.weights_file, detector = filename, self.detector
        if not self.has_network:
            return upgrade_checkpoint(super().load_checkpoint(filename, *args, **kwargs))
        checkpoint, trains = read_checkpoint(filename), isinstance(self._train_loop, BaseLoop)
        load_whole(detector, checkpoint, filename, [detector.stage, *detector.ready_parts] if trains else ())
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        detector.load_state_dict(checkpoint["state_dict"])  # EMAHook may have swapped the averages out
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, meta: Any = None, **kwargs: Any) -> None:
        """Write the checkpoint and its model file. A run that is killed meanwhile leaves no half of either."""
        path = Path(out_dir, filename)
        notes = {"format_version": FORMAT_VERSION, "stage": getattr(self.detector, "stage", None)}
        if self.has_network:
            network = self.detector.network
            notes |= {"spec": json.loads(json.dumps(network.spec)), "commits": frozen_commits(network)}
        with atomic_write(path) as partial:
            super().save_checkpoint(out_dir, partial.name, *args, meta={**(meta or {}), "panoomni": notes}, **kwargs)
            if self.has_network:
                state = unpickle_checkpoint(partial)["state_dict"]  # EMAHook has put its averages there
                weights = {name: state[f"network.{name}"] for name in network.state_dict()}
                save_model(network, path.with_suffix(SUFFIX), weights)
