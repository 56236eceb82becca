"""mmengine's Runner, made to work without a GPU and to be strict about checkpoints."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_distributed, master_only
from mmengine.model import MMDistributedDataParallel, is_model_wrapper
from mmengine.registry import RUNNERS
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch import nn

from panoomni.errors import PanoOmniError
from panoomni.models.model_file import SUFFIX, save_model
from panoomni.plugin.checkpoints import FORMAT_VERSION, load_whole, read_checkpoint
from panoomni.plugin.detectors import StagedDetector
from panoomni.plugin.from_labels import resolve_from_labels


@RUNNERS.register_module()  # the root registry: mmdet3d's tools look for a runner_type there
class PanoRunner(Runner):
    """Uses gloo when there is no GPU, writes checkpoints whole with a model file beside each, and loads them whole.

    It runs stock detectors too. They have no model file, and their checkpoints load as they do in mmengine.
    """

    @classmethod
    def from_cfg(cls, cfg: Any) -> Any:
        return super().from_cfg(resolve_from_labels(cfg))

    @property
    def detector(self) -> Any:
        """The model without its distributed wrapper."""
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def is_ours(self) -> bool:
        """Whether the model is one of our two methods, rather than a stock detector."""
        return isinstance(self.detector, StagedDetector)

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if self.launcher == "pytorch" and not is_distributed():
            gpus = torch.cuda.device_count()
            if not gpus:
                torch.distributed.init_process_group("gloo")
            elif int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > gpus:
                raise PanoOmniError(f"There are more processes than this machine's {gpus} GPUs. Ask for {gpus}.")
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if not self.distributed or torch.cuda.is_available():
            return super().wrap_model(model_wrapper_cfg, model)
        unused = self.cfg.get("find_unused_parameters", False)
        return MMDistributedDataParallel(module=model, broadcast_buffers=False, find_unused_parameters=unused)

    def train(self) -> nn.Module:
        if self.is_ours and self.detector.cache and getattr(self.train_dataloader.dataset, "variants", True) is None:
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
        return super().train()

    def test(self) -> dict[str, float]:
        self._expect_images(self.test_dataloader)
        return super().test()

    def _expect_images(self, dataloader: Any) -> None:
        if self.is_ours and (cache := self.detector.cache):
            cache.expected_images = len(dataloader.dataset)

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Load every weight of the model from `filename`, or refuse."""
        if not self.is_ours:
            return super().load_checkpoint(filename, *args, **kwargs)
        checkpoint = read_checkpoint(filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        load_whole(self.detector, checkpoint, filename)
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, meta: Any = None, **kwargs: Any) -> None:
        """Write the checkpoint and its model file. A run that is killed meanwhile leaves no half of either."""
        path = Path(out_dir, filename)
        ours = {"format_version": FORMAT_VERSION, "stage": getattr(self.detector, "stage", None)}
        if self.is_ours:
            ours["spec"] = json.loads(json.dumps(self.detector.network.spec))
        super().save_checkpoint(out_dir, ".partial", *args, meta={**(meta or {}), "panoomni": ours}, **kwargs)
        if self.is_ours:
            save_model(self.detector.network, path.with_suffix(SUFFIX))
        path.with_name(".partial").replace(path)
        # The checkpoint hook removes old checkpoints, and knows nothing of their model files.
        self._model_files = {*getattr(self, "_model_files", ()), path.with_suffix(SUFFIX)}
        for model_file in self._model_files:
            if not model_file.with_suffix(path.suffix).exists():
                model_file.unlink(missing_ok=True)
