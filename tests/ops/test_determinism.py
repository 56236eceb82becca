"""Operators with no deterministic CUDA form, on a GPU or else on the fake one, which is made to refuse them."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from panoomni.errors import PanoOmniError
from panoomni.ops import backends
from panoomni.ops.determinism import RefusedOnCPU

REFUSED = {"grid_sampler_2d_backward", "_adaptive_avg_pool2d_backward", "nanmedian", "bincount"}


class Refusing(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if name in {*REFUSED, "put_"} and args[0].is_cuda:
            raise RuntimeError(f"{name} does not have a deterministic implementation, but you set ...")
        return func(*args, **(kwargs or {}))


def results(device):
    torch.manual_seed(0)
    maps, grid, ids = torch.randn(2, 3, 9, 9), torch.rand(2, 50, 50, 2) * 2 - 1, torch.randint(3, (2, 7, 7))
    maps, grid, ids = maps.to(device).requires_grad_(), grid.to(device), ids.to(device)
    pooled = F.adaptive_avg_pool2d(F.grid_sample(maps, grid, align_corners=False), 7)
    loss = F.cross_entropy(pooled, ids, reduction="none").sum() + pooled.flatten(1).nanmedian(1).values.sum()
    loss = loss + F.interpolate(maps, (20, 20), mode="bilinear").flatten().cumsum(0).mean()
    counts = torch.bincount(ids.flatten(), pooled.detach()[:, 0].flatten())
    half = pooled.detach().half().flatten(1).nanmedian(1).values
    assert half.dtype == torch.float16 and half.device == counts.device == maps.device
    return [loss.detach(), *torch.autograd.grad(loss, [maps]), counts, half.float()]


def check():
    torch.use_deterministic_algorithms(True)
    with pytest.raises(RuntimeError, match="deterministic implementation"):
        results("cuda")
    with RefusedOnCPU() as mode:
        first, second = results("cuda"), results("cuda")
        with pytest.raises(PanoOmniError, match="put_ has no deterministic form"):
            torch.zeros(3, device="cuda").put_(torch.zeros(1, device="cuda").long(), torch.ones(1, device="cuda"))
    for one, again, expected in zip(first, second, results("cpu"), strict=True):
        assert one.is_cuda and torch.equal(one, again)
        torch.testing.assert_close(one.cpu(), expected, atol=1e-3, rtol=1e-3)
    assert {"nanmedian", "bincount"} <= mode.moved
    assert (
        backends.choose("x", torch.device("cuda"), {"a": torch.square}, torch.square, lambda: [torch.ones(2)])[0]
        == "torch"
    )


def test_what_a_gpu_refuses_runs_on_the_cpu_and_repeats_exactly():
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, __file__], env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    assert run.stdout.count("The operator nanmedian has no deterministic form") == 1


if __name__ == "__main__":
    if not torch.cuda.is_available():
        import fake_cuda

        fake_cuda.install()
        del os.environ["PANOOMNI_BACKEND"]
        Refusing().__enter__()
    check()
