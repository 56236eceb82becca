import json
import shutil

import pytest
import torch
from helpers import launch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from safetensors.torch import load_file

from panoomni.cli.main import main

STAGES = ("detector", "erga", "varc", "aghe")
EPOCHS = []


@HOOKS.register_module()
class Interrupter(Hook):
    """Records each epoch that starts, and interrupts one stage after `epoch` epochs."""

    def __init__(self, stage=None, epoch=None):
        self.at = (stage, epoch)

    def before_train_epoch(self, runner):
        self.before_val(runner)
        EPOCHS.append((runner.detector.stage, runner.epoch))

    def before_val(self, runner):
        if (runner.detector.stage, runner.epoch) == self.at:
            raise KeyboardInterrupt


def train(config, work_dir, *flags, options=(), stop=(None, None)):
    EPOCHS.clear()
    watched = work_dir.with_name("watched.py")
    watched.write_text(
        f"_base_ = {str(config)!r}\ncustom_hooks = [dict(type='Interrupter', stage={stop[0]!r}, epoch={stop[1]})]"
    )
    return main(
        ["train", str(watched), "--work-dir", str(work_dir), *flags, "--cfg-options", "log_level=WARNING", *options]
    )


def changed_parts(first, second):
    first, second = (load_file(folder / "best.safetensors") for folder in (first, second))
    return {name.split(".")[0] for name in second if name not in first or not torch.equal(first[name], second[name])}


def trained_parts(folder):
    parts = {name.split(".")[0] for name in load_file(folder / "best.safetensors")}
    return [stage for stage in STAGES if stage in parts]


def test_each_stage_trains_its_own_part_alone_and_is_validated(trained):
    for index, stage in enumerate(STAGES):
        assert trained_parts(trained / stage) == list(STAGES[: index + 1])
        assert index == 0 or changed_parts(trained / STAGES[index - 1], trained / stage) == {stage}
        (scalars,) = (trained / stage).glob("*/vis_data/scalars.json")
        assert json.loads(scalars.read_text().splitlines()[-1])["pano/mAP"] > 0.3
    assert changed_parts(trained, trained / "aghe") == set()


def test_each_checkpoint_has_its_model_file(trained):
    checkpoints = list(trained.rglob("*.pth"))
    assert {path.with_suffix(".safetensors") for path in checkpoints} == set(trained.rglob("*.safetensors"))
    assert sorted(path.name for path in (trained / "varc").glob("epoch*.pth")) == ["epoch_2.pth", "epoch_3.pth"]
    for path in checkpoints:
        state, weights = torch.load(path, weights_only=False)["state_dict"], load_file(path.with_suffix(".safetensors"))
        assert all(torch.equal(weight, weights[name.removeprefix("network.")]) for name, weight in state.items())


def test_a_run_that_is_killed_in_every_stage_resumes_each_time(config, tmp_path):
    work_dir, short = tmp_path / "run", ["stages.detector.train_cfg.max_epochs=3"]

    def resume(*stop):
        return train(config, work_dir, "--resume", options=short, stop=stop or (None, None)), EPOCHS

    assert resume("detector", 2) == (130, [("detector", 0), ("detector", 1)])
    assert resume("erga", 2) == (130, [("detector", 2), ("erga", 0), ("erga", 1)])
    damaged = work_dir / "erga/epoch_2.pth"
    damaged.write_bytes(damaged.read_bytes()[:5000])
    assert resume("varc", 0) == (130, [("erga", 1), ("erga", 2)])
    assert resume("varc", 3) == (130, [("varc", 0), ("varc", 1), ("varc", 2)])  # just before its validation
    assert resume("aghe", 1) == (130, [("aghe", 0)])
    assert any((work_dir / "varc").glob("best_pano_NDS3_epoch_3.pth"))
    assert resume() == (0, [("aghe", 1), ("aghe", 2)])
    assert resume() == (0, [])
    assert trained_parts(work_dir) == list(STAGES)
    optimiser = torch.load(work_dir / "aghe/epoch_3.pth", weights_only=False)["optimizer"]
    assert {int(state["step"]) for state in optimiser["state"].values()} == {12}


def test_resuming_from_a_named_checkpoint_goes_on_from_its_stage(config, trained, tmp_path):
    work_dir = shutil.copytree(trained, tmp_path / "run")
    assert train(config, work_dir, "--resume", str(work_dir / "varc/epoch_2.pth")) == 0
    assert EPOCHS == [("varc", 2), ("aghe", 0), ("aghe", 1), ("aghe", 2)]


def test_one_stage_runs_alone_and_what_it_outdates_is_kept(config, trained, tmp_path):
    work_dir = shutil.copytree(trained, tmp_path / "run")
    assert train(config, work_dir, "--stage", "varc", options=["train_cfg.max_epochs=1"]) == 0
    assert EPOCHS == [("varc", 0)]
    assert changed_parts(trained / "erga", work_dir) == {"varc"}
    (earlier,) = (work_dir / "earlier").iterdir()
    assert changed_parts(earlier / "aghe", trained) == set()


def test_parts_come_from_other_runs_beside_one_of_another_type(config, trained, tmp_path, capsys):
    options = ["model.erga.type=MLPAdapter", f"model.parts_from.detector={trained / 'best.safetensors'}"]
    assert train(config, tmp_path / "run", options=[*options, f"model.parts_from.aghe={trained / 'best.pth'}"]) == 0
    assert {stage for stage, _ in EPOCHS} == {"erga", "varc"}
    new, source = (load_file(folder / "best.safetensors") for folder in (tmp_path / "run", trained))
    assert all(torch.equal(new[name], source[name]) for name in new if name.startswith(("detector", "aghe")))
    for part, source, cause in (("erga", "best.pth", "does not fit"), ("varc", "erga/best.pth", "is untrained")):
        assert train(config, tmp_path / part, options=[*options, f"model.parts_from.{part}={trained / source}"]) == 1
        assert cause in capsys.readouterr().err


def test_the_saved_config_trains_in_the_same_order_and_the_command_line_outranks_its_stages(trained, tmp_path):
    options = ["stages.aghe.train_cfg.max_epochs=2", "train_cfg.max_epochs=1"]
    assert train(trained / "small.py", tmp_path / "run", options=options) == 0
    assert [stage for stage, _ in EPOCHS] == [*STAGES, "aghe"]


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        (["--stage", "varc"], [], "Run the stage 'detector' first"),
        (["--stage", "vark"], [], "the config's `stages` are ['detector', 'erga', 'varc', 'aghe']"),
        ([], ["model.erga=None"], "Set stages.erga to None"),
        ([], ["train_dataloader.dataset.metainfo.classes=[pew,cart]"], "The dataset's classes are ['pew', 'cart']"),
        ([], ["train_dataloader.dataset.variants=None"], "The feature cache needs fixed variants"),
        ([], ["load_from=absent.pth"], "absent.pth does not exist"),
        ([], ["train_cfg.max_epochs.first=1"], "--cfg-options does not fit the config"),
    ],
)
def test_a_run_that_cannot_work_says_why(config, tmp_path, capsys, flags, options, message):
    assert train(config, tmp_path / "run", *flags, options=options) == 1
    assert message in capsys.readouterr().err


def test_a_damaged_image_in_a_worker_gives_one_line(config, tmp_path, capsys):
    root = shutil.copytree(config.parent, tmp_path / "data")
    (root / "panoramas/shapes0007.png").write_bytes(b"")
    options = [f"train_dataloader.dataset.data_root={root}", "train_dataloader.num_workers=1"]
    assert train(config, tmp_path / "run", options=options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {root}/panoramas/shapes0007.png cannot be read")


RANK_HOOK = """
import atexit, os, pathlib
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@atexit.register
def list_threads():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    pathlib.Path(__file__).with_name(f"threads{os.environ['RANK']}.txt").write_text("".join(names))

@HOOKS.register_module()
class RankHook(Hook):
    objects = 0

    def before_train_iter(self, runner, batch_idx, data_batch):
        self.objects += len(data_batch["data_samples"][0].gt_instances_3d)

    def after_train(self, runner):
        torch.save((self.objects, runner.detector.state_dict()), f"{runner.work_dir}/rank{runner.rank}.pt")
"""


def test_two_ranks_stay_equal_when_one_has_only_empty_frames(config, tmp_path):
    (tmp_path / "rank_hook.py").write_text(RANK_HOOK)
    (tmp_path / "two ranks.py").write_text(
        f"_base_ = {str(config)!r}\n"
        "custom_imports = dict(imports=['panoomni.plugin', 'rank_hook'])\n"
        "custom_hooks = [dict(type='RankHook')]\n"
        "train_dataloader = dict(sampler=dict(shuffle=False), dataset=dict(ann_file='lopsided.pkl'))\n"
    )
    launch("dist_train.sh", tmp_path / "two ranks.py", "2", "--work-dir", tmp_path / "a run", folder=tmp_path)
    for stage in STAGES:
        (objects, first), (none, second) = (torch.load(tmp_path / "a run" / stage / f"rank{r}.pt") for r in (0, 1))
        assert objects > 0 == none
        assert all(torch.equal(first[name], second[name]) for name in first)
    assert trained_parts(tmp_path / "a run") == list(STAGES)
    # A thread of gloo's that is left when Python exits aborts the process now and then.
    assert not any("gloo" in (tmp_path / f"threads{rank}.txt").read_text() for rank in (0, 1))


def test_two_ranks_score_what_one_does(config, trained, tmp_path):
    three = ["--cfg-options", "test_dataloader.dataset.indices=3"]  # an odd count makes the sampler repeat a frame
    launch("dist_test.sh", config, trained / "best.pth", "2", "--work-dir", tmp_path / "2", *three, folder=tmp_path)
    assert main(["test", str(config), str(trained / "best.pth"), "--work-dir", str(tmp_path / "1"), *three]) == 0
    one, two = (json.loads(next((tmp_path / ranks).glob("*/*.json")).read_text()) for ranks in "12")
    keys = [key for key in one if key.startswith("pano/")]
    assert [two[key] for key in keys] == pytest.approx([one[key] for key in keys], abs=1e-3)
    assert sum(one[key] for key in keys if key.endswith("_count")) == 21
