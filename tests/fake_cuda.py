"""A GPU that is not there, for finding device mistakes.

Tensors on it claim to be on CUDA, to torch's C++ too, so CUDA's autocast applies to them. They compute on the CPU. It
refuses mixed devices, a CPU's generator, `.numpy()` and some operators on integers, as CUDA does. It says nothing of
speed, memory, NCCL, gsplat, spconv or CUDA's own kernels. `install` cannot be undone, so it needs a process of its own.
"""

import os
from collections import Counter
from contextvars import ContextVar, copy_context

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

aten = torch.ops.aten
CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
CALLS = Counter()  # how often each operator ran on the fake
_IN_ENGINE = ContextVar("in autograd's engine", default=False)
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# A CPU has these for integers too.
_FLOATS_ONLY = {aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.mv, aten.dot, aten.convolution, aten.avg_pool2d}
_FLOATS_ONLY |= {aten.upsample_bilinear2d, aten._upsample_bilinear2d_aa, aten.upsample_bicubic2d}
_FLOATS_ONLY |= {aten._upsample_bicubic2d_aa, aten.max_pool2d_with_indices}
_NO_CPU_SCALAR = {aten.cat, aten.stack}


class CudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=CUDA
        )
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.inner.tolist()

    def untyped_storage(self):
        return self.inner.untyped_storage()

    def data_ptr(self):
        return self.inner.data_ptr()

    def __format__(self, spec):
        return format(self.inner, spec)

    def __repr__(self):
        return f"CudaTensor({self.inner})"

    def __reduce_ex__(self, protocol):
        return self.inner.__reduce_ex__(protocol)


def _map(function, value):
    if isinstance(value, torch.Tensor):
        return function(value)
    return type(value)(_map(function, one) for one in value) if type(value) in (list, tuple) else value


def _unwrap(value):
    return _map(lambda one: one.inner if isinstance(one, CudaTensor) else one, value)


def _check(func, args, kwargs, tensors):
    kind = func.overloadpacket
    if kind in (aten.copy_, aten._to_copy):
        return
    if kind in _INDEXING and args[0].is_cuda:  # the indices may be on the CPU
        tensors = [one for one in (args[0], *args[2:]) if isinstance(one, torch.Tensor)]
    written = args[0] if func._schema.is_mutable and args else None
    for one in tensors:
        is_number = not one.ndim and one is not written and kind not in _NO_CPU_SCALAR
        if not one.is_cuda and not is_number:
            raise RuntimeError(f"{func} expected all tensors to be on the same device, but found cuda:0 and cpu")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{func} expected a 'cuda' device type for generator but found 'cpu'")
    if kind in _FLOATS_ONLY and not (tensors[0].is_floating_point() or tensors[0].is_complex()):
        raise RuntimeError(f"{func} is not implemented on CUDA for {tensors[0].dtype}")


def _dispatch(func, args, kwargs):
    tensors = []
    _map(tensors.append, (args, tuple(kwargs.values())))
    wrappers = {id(one.inner): one for one in tensors if isinstance(one, CudaTensor)}
    to_cuda = kwargs["device"].type == "cuda" if kwargs.get("device") else bool(wrappers)
    if kwargs.get("pin_memory"):
        kwargs = kwargs | {"pin_memory": False}
    if not wrappers and not to_cuda:
        return func(*args, **kwargs)
    if not _IN_ENGINE.get() and (not kwargs.get("device") or kwargs.get("generator") is not None):
        _check(func, args, kwargs, tensors)
    CALLS[func] += 1

    def wrap(inner):
        if func._schema.is_mutable and id(inner) in wrappers:
            return wrappers[id(inner)]
        return inner if _IN_ENGINE.get() else CudaTensor(inner)

    options = {key: _unwrap(value) for key, value in kwargs.items()} | ({"device": CPU} if kwargs.get("device") else {})
    with torch._C._DisableAutocast():
        result = func(*_unwrap(args), **options)
    if not to_cuda or (func is aten.copy_.default and not args[0].is_cuda):
        return result
    result = _map(wrap, result)
    return return_and_correct_aliasing(func, args, kwargs, result) if torch.Tag.inplace_view in func.tags else result


class _Operators(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})


def _from_lists(index):
    if type(index) is tuple:
        return tuple(
            torch.tensor(one, dtype=None if one else torch.long) if isinstance(one, list | range) else one
            for one in index
        )
    is_plain = isinstance(index, list) and not any(isinstance(one, slice | list | torch.Tensor) for one in index)
    return _from_lists((index,)) if is_plain else index


def _with_engine(flag, function, *args, **kwargs):
    context = copy_context()
    context.run(_IN_ENGINE.set, flag)
    return context.run(function, *args, **kwargs)


def _backward(loss, *args, **kwargs):
    """Autograd's engine wants real streams for CUDA gradients, so they are on the CPU while they are in its hands."""
    _with_engine(True, torch.Tensor.backward, loss, *args, **kwargs)
    seen, nodes = set(), [loss.grad_fn]
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [one for one, _ in node.next_functions]
            if isinstance(leaf := getattr(node, "variable", None), CudaTensor) and leaf.grad is not None:
                leaf.grad = CudaTensor(_unwrap(leaf.grad))


def _on_the_fake(apply):
    """A backward pass that is written in Python is checked like any other code."""

    def checked(context, *gradients):
        if not any(isinstance(one, CudaTensor) for one in context.saved_tensors):
            return apply(context, *gradients)
        with _Functions():
            return _unwrap(_with_engine(False, apply, context, *_map(CudaTensor, _unwrap(gradients))))

    return checked


class _Functions(TorchFunctionMode):
    """Catches what reaches the driver past the dispatcher: copies of Python's data to a device, and autograd."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.backward:
            return _backward(*args, **kwargs)
        if func is torch.autograd.grad and args[1][0].is_cuda:
            return _map(CudaTensor, _unwrap(_with_engine(True, func, *args, **kwargs)))
        if func is torch.Tensor.new_tensor and args[0].is_cuda:
            func, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, "device": CUDA} | kwargs
        if func in (torch.tensor, torch.as_tensor) and type(args[0]) in (list, tuple):
            args = (_map(torch.Tensor.cpu, args[0]), *args[1:])
        if func in (torch.tensor, torch.as_tensor) and torch.device(kwargs.get("device") or CPU).type == "cuda":
            if isinstance(args[0], torch.Tensor):
                moved = args[0].to(CUDA, kwargs.get("dtype"))
                return moved if func is torch.as_tensor else moved.detach().clone()
            return func(*args, **kwargs | {"device": CPU}).to(CUDA)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and args[0].is_cuda:
            args = (args[0], _from_lists(args[1]), *args[2:])
        return func(*args, **kwargs)


def install():
    """From now on this thread has one GPU, which mmengine uses."""
    import mmengine.device.utils

    os.environ["PANOOMNI_BACKEND"] = "torch"
    mmengine.device.utils.DEVICE = "cuda"
    torch._C._ensureCUDADeviceGuardSet()
    # Autograd asks the driver for the streams of torch's accelerator, so another device is given that title.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("unused")
    answers = {
        "_lazy_init": None,
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (9, 0),
        "get_device_name": "a fake GPU",
        "max_memory_allocated": 0,
        "reset_peak_memory_stats": None,
        "synchronize": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    function = torch.autograd.function.BackwardCFunction
    function.apply = _on_the_fake(function.apply)
    torch.backends.cudnn.enabled = False
    torch.backends.mha.set_fastpath_enabled(False)
    for name in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{name}_sdp")(False)
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_swap_module_params_on_conversion(True)  # `.data =` cannot change a tensor's class
    _Functions().__enter__()
    _Operators().__enter__()
