"""Stands in for a GPU on any machine. Tensors stay on the CPU, and a mark says that they are on ``mps``."""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten

MPS = torch.device("mps", 0)

#: Whether the stand-in has float64, as a CUDA device has and Apple's has not.
HAS_FLOAT64 = False


def is_marked(value):
    return isinstance(value, torch.Tensor) and "on_mps" in vars(value)


def marked(tensor):
    if tensor.dtype == torch.float64 and not HAS_FLOAT64:
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64.")
    tensor.on_mps = True
    return tensor


def _tensors(value):
    return [leaf for leaf in tree_flatten(value)[0] if isinstance(leaf, torch.Tensor)]


class _Mode(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        tensors = _tensors((args, kwargs))
        on_mps = any(map(is_marked, tensors))
        if func == torch.Tensor.device.__get__:
            return MPS if on_mps else func(*args)
        if name in ("to", "cpu"):
            return self._moved(*args, **kwargs) if name == "to" else self._moved(args[0], "cpu")
        if on_mps and name == "numpy":
            raise TypeError("can't convert mps:0 device type tensor to numpy.")
        if kwargs.get("device") is not None:
            on_mps, kwargs["device"] = torch.device(kwargs["device"]).type == "mps", "cpu"
        if name == "copy_":
            return func(*args, **kwargs)
        is_indexing = name in ("__getitem__", "__setitem__") and is_marked(args[0])  # an index may be on the CPU
        others = _tensors(args[2:]) if is_indexing else tensors
        if any(map(is_marked, tensors)) and any(t.ndim and not is_marked(t) for t in others):
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}, but found mps:0 and cpu.")
        result = func(*args, **kwargs)
        for tensor in _tensors(result) if on_mps else ():
            marked(tensor)
        return result

    def _moved(self, tensor, *args, copy=False, **kwargs):
        to_mps, dtype = is_marked(tensor), tensor.dtype
        for value in (*args, *kwargs.values()):
            if isinstance(value, torch.Tensor):
                to_mps, dtype = is_marked(value), value.dtype
            elif isinstance(value, torch.dtype):
                dtype = value
            elif isinstance(value, str | torch.device):
                to_mps = torch.device(value).type == "mps"
        layout = {"memory_format": kwargs["memory_format"]} if "memory_format" in kwargs else {}
        moved = tensor.to(dtype, copy=copy or to_mps != is_marked(tensor), **layout)
        if is_marked(tensor) and dtype == torch.float64 and not HAS_FLOAT64:  # the conversion comes before the move
            marked(moved)
        return marked(moved) if to_mps else moved


@contextmanager
def on_apple_silicon(*modules):
    """Move the modules, with any tensors that they hold. vmap would lose the marks, so the draws are looped over."""
    for part in (part for module in modules for part in module.modules()):
        for tensor in _tensors([part._parameters, part._buffers, {**vars(part)}]):
            marked(tensor)
    with _Mode(), mock.patch("torch.vmap", side_effect=RuntimeError):
        yield
