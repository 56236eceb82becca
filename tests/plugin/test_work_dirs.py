"""No run loses an earlier one's work, or ends as a success with weights that are no good."""

import errno
import json
import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.logging import MessageHub
from mmengine.registry import HOOKS, RUNNERS
from safetensors.torch import load_file

from panoomni.cli.main import main
from panoomni.errors import PanoOmniError
from panoomni.paths import exclusive
from panoomni.plugin import checkpoints
from panoomni.plugin.guards import FiniteGuard

STEPS = []
ONE_EPOCH = "train_cfg.max_epochs=1"
NO_VALIDATION = ["val_cfg=None", "val_dataloader=None", "val_evaluator=None"]
UNSTAGED = ["runner_type=PanoRunner", "model.train_cfg.stage=aghe", *NO_VALIDATION]


@HOOKS.register_module()
class Mishap(Hook):
    """Records each step's stage and rate, and at one step is interrupted or spoils a weight or a gradient."""

    def __init__(self, kind=None, step=None):
        self.kind, self.step = kind, step

    def before_train_iter(self, runner, batch_idx, data_batch):
        STEPS.append((runner.detector.stage, runner.optim_wrapper.get_lr()["lr"][0]))
        weight = next(weight for weight in runner.model.parameters() if weight.requires_grad)
        if runner.iter == self.step and self.kind == "kill":
            raise KeyboardInterrupt
        if runner.iter == self.step and self.kind == "loss":
            weight.data.fill_(math.nan)
        if runner.iter == self.step and self.kind == "gradient":
            weight.register_hook(lambda gradient: gradient * math.inf)


@pytest.fixture
def finished(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def train(config, tmp_path):
    def train(*flags, options=(), mishap=(None, None), hooks="", more=""):
        STEPS.clear()
        mishap = f"dict(type='Mishap', kind={mishap[0]!r}, step={mishap[1]})"
        (tmp_path / "own.py").write_text(f"_base_ = {str(config)!r}\ncustom_hooks = [{mishap}, {hooks}]\n{more}")
        arguments = ["train", tmp_path / "own.py", "--work-dir", tmp_path / "run", *flags]
        return main([*map(str, arguments), "--cfg-options", "log_level=WARNING", *options])

    return train


def contents(folder, pattern="**/*.pth"):
    return {path.read_bytes() for path in folder.glob(pattern)}


def test_resuming_from_an_early_checkpoint_keeps_the_finished_model(train, trained, finished):
    before = contents(trained)
    assert train("--resume", finished / "aghe/epoch_2.pth", mishap=("kill", 9)) == 130
    assert contents(finished, "best.*") == contents(trained, "best.*")
    assert train("--resume", options=["stages.aghe.train_cfg.max_epochs=4"]) == 0 and len(STEPS) == 8
    assert before <= contents(finished) and before == contents(trained)  # the copy's checkpoints name the original's


def test_a_new_run_keeps_the_earlier_model_with_its_report(train, config, trained, finished, tmp_path, capsys):
    def report(folder):
        return main(["report", str(folder), "--out-dir", str(tmp_path / "out")])

    assert main(["test", str(config), str(finished / "best.pth"), "--work-dir", str(finished)]) == 0
    assert json.loads((finished / "report_test.json").read_text())["weights"]["file"] == "best.pth"
    assert json.loads((finished / "varc/report_val.json").read_text())["weights"]["stage"] == "varc"
    shutil.rmtree(finished / "aghe")  # so best.pth is the only copy
    assert train("--stage", "varc", "aghe", options=[ONE_EPOCH, *NO_VALIDATION], mishap=("loss", 0)) == 1
    assert contents(finished, "best.*") == contents(trained, "best.*") and report(finished) == 0
    assert train("--stage", "aghe", options=[ONE_EPOCH, *NO_VALIDATION]) == 0
    (kept,) = finished.glob("earlier/*/best.pth")
    assert contents(kept.parent, "best.*") == contents(trained, "best.*") != contents(finished, "best.*")
    assert (report(kept.parent), report(finished)) == (0, 1) and "Run `panoomni test`" in capsys.readouterr().err


def test_a_run_without_stages_keeps_what_it_outdates(train, tmp_path):
    folder = tmp_path / "run"
    assert train(options=UNSTAGED) == 0
    for flags, steps in ((["--resume", folder / "epoch_2.pth"], 4), ([], 12)):
        before = contents(folder)
        assert train(*flags, options=[*UNSTAGED, "optim_wrapper.optimizer.lr=1e-3"]) == 0 and len(STEPS) == steps
        assert before < contents(folder)
    assert train("--resume", options=[*UNSTAGED, "train_cfg.max_epochs=4"]) == 0 and len(STEPS) == 4


@pytest.mark.parametrize("stock", [False, True])
def test_resuming_with_no_checkpoint_starts_from_load_from(train, trained, tmp_path, stock):
    start = f"load_from = {str(trained / 'varc/best.pth')!r}"
    cleared = ["resume=True", "load_from=None"]  # as mmdet3d's train.py does
    flags, options = ([], cleared) if stock else (["--resume"], [])
    assert train("--stage", "aghe", *flags, options=[*options, ONE_EPOCH, *NO_VALIDATION], more=start) == 0
    assert load_file(tmp_path / "run/best.safetensors")["varc.action.weight"].any()


def test_resuming_with_more_epochs_trains_them_on_the_longer_schedule(train, finished, capsys):
    assert train("--resume", options=["stages.aghe.train_cfg.max_epochs=5"]) == 0
    cosine = [1e-4 + (1e-2 - 1e-4) * (1 + math.cos(math.pi * step / 20)) / 2 for step in range(12, 20)]
    assert [("aghe", pytest.approx(rate)) for rate in cosine] == STEPS
    assert train("--resume", options=["stages.aghe.train_cfg.max_epochs=5"]) == 0 and not STEPS
    for path in finished.glob("varc/epoch*"):
        path.unlink()
    assert train("--resume", options=["stages.varc.train_cfg.max_epochs=4"]) == 1
    assert "'varc' cannot be made longer" in capsys.readouterr().err


@pytest.mark.parametrize(("kind", "step", "named"), [("loss", 5, "loss_heading"), ("gradient", 7, "A gradient")])
def test_nan_stops_the_run_before_it_is_saved(train, trained, finished, capsys, kind, step, named):
    assert train("--stage", "aghe", mishap=(kind, step)) == 1
    assert named in capsys.readouterr().err and len(STEPS) == step + 1
    assert [path.name for path in finished.glob("aghe/*.pth")] == ["epoch_1.pth"]
    assert contents(finished, "best.*") == contents(trained, "best.*")


@pytest.mark.parametrize("fault", ["loss", "gradient"])
def test_mixed_precision_may_skip_steps_but_not_all(fault):
    model, guard, scaler = torch.nn.Linear(1, 1), FiniteGuard(), torch.amp.GradScaler("cpu")
    optimiser, wrapper = torch.optim.SGD(model.parameters(), 0.1), SimpleNamespace(loss_scaler=scaler)
    runner = SimpleNamespace(model=model, detector=model, optim_wrapper=wrapper, iter=0, work_dir="run")
    runner.message_hub = MessageHub("skips")
    guard.before_train(runner)

    def steps(*overflows):
        for overflow in overflows:
            output = model(torch.ones(1)).sum()
            loss = output * (math.inf if overflow else 1)
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            guard.after_train_iter(runner, 0, outputs=dict(loss=loss if fault == "loss" else output))

    steps(*[True] * 5, False, True, False)
    with pytest.raises(PanoOmniError, match="NaN or infinite"):
        steps(*[True] * 30)


@pytest.mark.parametrize("stage", ["detector", "erga", "varc", "aghe"])
def test_a_stage_with_no_labels_fails(train, trained, tmp_path, capsys, stage):
    data = [f"train_dataloader.dataset.{one}" for one in ("ann_file=lopsided.pkl", "indices=[1,3]")]
    assert train("--stage", stage, options=[f"load_from={trained / 'best.pth'}", *data]) == 1
    assert f"'{stage}' had nothing to learn from: the training frames have no box" in capsys.readouterr().err
    assert not contents(tmp_path / "run")


def test_a_stage_whose_labels_match_nothing_fails(train, trained, capsys, monkeypatch):
    monkeypatch.setattr("panoomni.models.omniact3d.matching.MIN_IOU", 2)
    assert train("--stage", "varc", options=[f"load_from={trained / 'best.pth'}"]) == 1
    assert "none of the 28 labelled boxes matched" in capsys.readouterr().err


def test_the_model_file_holds_emas_averages(train, finished):
    ema = dict(hooks="dict(type='EMAHook', momentum=0.1)", options=["train_cfg.max_epochs=2"])
    assert train("--stage", "aghe", mishap=("kill", 5), **ema) == 130
    assert train("--resume", **ema | dict(options=["stages.aghe.train_cfg.max_epochs=2"])) == 0 and len(STEPS) == 4
    checkpoint, weights = (
        torch.load(finished / "best.pth", weights_only=False),
        load_file(finished / "best.safetensors"),
    )
    assert all(torch.equal(one, checkpoint["state_dict"][f"network.{name}"]) for name, one in weights.items())
    raw = checkpoint["ema_state_dict"]["module.network.aghe.place_codes"]  # EMAHook swaps the two as it saves
    assert not torch.equal(weights["aghe.place_codes"], raw)


def test_a_second_run_is_refused_and_changes_nothing(train, config, finished, capsys):
    with exclusive(finished):
        before = {path: path.stat().st_mtime_ns for path in finished.rglob("*") if path.name != ".panoomni.lock"}
        assert train() == main(["test", str(config), str(finished / "best.pth"), "--work-dir", str(finished)]) == 1
        assert before == {
            path: path.stat().st_mtime_ns for path in finished.rglob("*") if path.name != ".panoomni.lock"
        }
    assert capsys.readouterr().err.count(f"Another run is writing to {finished}") == 2


def test_the_lock_is_held_while_training_and_partial_files_are_removed(config, finished, monkeypatch):
    partials = [folder / f".{'0' * 32}.partial" for folder in (finished, finished / "erga")]
    for path in partials:
        path.touch()
    cfg = Config.fromfile(config)
    cfg.merge_from_dict(dict(work_dir=str(finished), only_stages=["aghe"]))
    runner = RUNNERS.build(cfg)
    assert not any(path.exists() for path in partials)
    monkeypatch.setattr(runner, "_train_stage", lambda *_: RUNNERS.build(cfg))
    with pytest.raises(PanoOmniError, match="Another run"):
        runner.train()


@pytest.mark.parametrize("name", ["epoch_2.pth", "epoch_2.safetensors"])
def test_a_full_disk_keeps_the_last_checkpoint_and_names_the_file(train, tmp_path, monkeypatch, capsys, name):
    folder, write = tmp_path / "run", Path.write_bytes

    def until_full(content, path):
        write(Path(path), content[:100] if len(STEPS) == 8 else content)
        if len(STEPS) == 8:
            raise OSError(errno.ENOSPC, "No space left on device")

    if name.endswith(".pth"):
        monkeypatch.setattr("mmengine.fileio.LocalBackend.put", lambda _, content, path: until_full(content, path))
    else:
        monkeypatch.setattr(Path, "write_bytes", lambda path, content: until_full(content, path))
    assert train(options=[*UNSTAGED, "model.cache=None", "default_hooks.checkpoint.max_keep_ckpts=1"]) == 1
    assert f"No space left on device: '{folder / name}'" in capsys.readouterr().err
    assert sorted(path.name for path in folder.glob("epoch*")) == ["epoch_1.pth", "epoch_1.safetensors"]
    assert not list(folder.glob("*.partial"))


@pytest.mark.parametrize("path", sorted((ROOT / "configs/omniact3d").glob("*.py")), ids=lambda path: path.stem)
def test_a_config_with_cyclists_finds_them_as_riders(path):
    detector = Config.fromfile(path, format_python_code=False).model.detector
    has_cyclists = detector.type == "OpenDetector" and "cyclist" in detector.get("classes", ())
    has_cyclists |= path.stem == "finetune"  # if the labels have them
    assert detector.get("riders") == ("cyclist" if has_cyclists else None)


@pytest.mark.parametrize(("change", "warns"), [(dict(train_proposals="detections"), False), (dict(dropout=0.5), True)])
def test_a_changed_setting_is_warned_of_unless_stages_are_meant_to_change_it(monkeypatch, change, warns):
    heads, said = dict(train_proposals="labels", dropout=0.0), []
    checkpoint = dict(meta=dict(panoomni=dict(spec=dict(detector=dict(heads=heads)))))
    network = SimpleNamespace(spec=dict(detector=dict(heads=heads | change)))
    monkeypatch.setattr(checkpoints, "frozen_commits", lambda _: {})
    monkeypatch.setattr(checkpoints, "print_log", lambda message, *_: said.append(message))
    checkpoints.compare_specs(checkpoint, network, ["detector"], "best.pth", "")
    assert any("was trained with model.detector.heads" in one for one in said) == warns
