"""gsplat's own loader in four processes, with a stand-in for the compiler."""

import importlib
import multiprocessing
import sys
import time
from pathlib import Path

import pytest
from torch.utils import cpp_extension

from panoomni.ops.gsplat_build import load_gsplat

pytest.importorskip("gsplat")
FORK = multiprocessing.get_context("fork")


@pytest.fixture
def four_ranks(tmp_path, monkeypatch):
    """Gives how many ranks `load` worked in, and how many builds were started."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").touch()
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "extensions"))
    monkeypatch.setattr(cpp_extension, "_find_cuda_home", lambda: str(tmp_path))
    monkeypatch.setitem(sys.modules, "gsplat.csrc", None)
    monkeypatch.delitem(sys.modules, "gsplat.cuda._backend", raising=False)

    def run(load, compiles=True):
        builds, together = FORK.Value("i", 0), FORK.Barrier(4)

        def compile_(name, *args, **_):
            library = Path(args[5], f"{name}.so")
            if not library.exists():
                with builds.get_lock():
                    builds.value += 1
                    part = library.with_name(f"{builds.value}.o")
                part.touch()
                time.sleep(1)
                if not (compiles and part.exists()):
                    raise RuntimeError("Error building extension")
                library.touch()
            return object()

        def rank(index):
            together.wait()
            time.sleep(0.05 * index)
            load()

        monkeypatch.setattr(cpp_extension, "_jit_compile", compile_)
        ranks = [FORK.Process(target=rank, args=(index,)) for index in range(4)]
        for step in ("start", "join"):
            for one in ranks:
                getattr(one, step)()
        return sum(one.exitcode == 0 for one in ranks), builds.value

    return run


def test_left_alone_the_ranks_delete_each_others_builds(four_ranks):
    assert four_ranks(lambda: importlib.import_module("gsplat.cuda._backend"))[0] < 4


def test_one_rank_builds_and_all_load(four_ranks):
    assert four_ranks(load_gsplat.__wrapped__) == (4, 1)


def test_a_failed_build_is_not_repeated_until_the_next_run(four_ranks, tmp_path):
    assert four_ranks(load_gsplat.__wrapped__, compiles=False) == (0, 1)
    assert "Error building" in (tmp_path / "extensions/gsplat_failure.txt").read_text()
    assert four_ranks(load_gsplat.__wrapped__) == (4, 1)
