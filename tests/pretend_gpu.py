"""A second device for code that takes `cuda`, with no GPU and no emulator.

Memory that was put on "cuda" stays on the CPU, and is marked. A tensor in marked memory says that it is on
cuda:0, and is refused where a true one would be: among CPU tensors, and by NumPy. Operators run their CPU
kernels. Autograd's own calls are not checked, and torch.compile does not work here.
"""

import contextlib
from unittest import mock

import cuda_stand_ins
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from driveops.cli import devices

GPU = torch.device("cuda", 0)
NAME = "Pretend GPU"

# How a tensor on the GPU answers.
_ANSWERS = {"device": GPU, "is_cpu": False, "is_cuda": True, "get_device": 0}
_CROSS_DEVICES = {"copy_", "data", "_has_compatible_shallow_copy_type"}
_TAKE_CPU_INDICES = {"__getitem__", "__setitem__"}


def _is_marked(tensor):
    return hasattr(tensor.untyped_storage(), "is_on_the_gpu")


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _marked(results):
    for tensor in _tensors(results):
        tensor.untyped_storage().is_on_the_gpu = True
    return results


def _is_gpu(place):
    return _is_marked(place) if isinstance(place, Tensor) else torch.device(place).type == "cuda"


class _Marks(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = []  # the names of what ran on the GPU, and "synchronize", in order

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if name in ("__get__", "__set__"):
            name = func.__self__.__name__
        if name in ("to", "cpu", "cuda"):
            return self._move(args[0], *args[1:] if name == "to" else [name], **kwargs)
        if name != "_parse_to" and kwargs.get("device") is not None:
            if not _is_gpu(kwargs["device"]):
                return func(*args, **kwargs)
            return _marked(func(*args, **kwargs | {"device": "cpu"}))
        tensors = _tensors((args, kwargs))
        if not any(map(_is_marked, tensors)):
            return func(*args, **kwargs)
        if name in _ANSWERS:
            return _ANSWERS[name]
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in _CROSS_DEVICES:
            results = func(*args, **kwargs)
            return _marked(results) if _is_marked(args[0]) else results
        checked = _tensors([args[0], args[2:]]) if name in _TAKE_CPU_INDICES else tensors
        if not any(map(_is_marked, checked)) or any(each.ndim and not _is_marked(each) for each in checked):
            raise RuntimeError(f"{name}: expected all tensors to be on one device, but found cuda:0 and cpu")
        results = func(*args, **kwargs)
        if _tensors(results):
            self.calls.append(name)
        if not any(results is each for each in tensors):  # such as a CPU scalar that was filled
            _marked(results)
        return results

    def _move(self, tensor, *args, **kwargs):
        place = kwargs.pop("device", None)
        if args and not isinstance(args[0], torch.dtype):
            place, *args = args
        if isinstance(place, Tensor):
            args = [place.dtype, *args]
        to_gpu = _is_gpu(tensor if place is None else place)
        moved = tensor.to("cpu", *args, **kwargs)
        if moved is tensor and to_gpu != _is_marked(tensor):
            moved = tensor.clone()
        return _marked(moved) if to_gpu else moved


@contextlib.contextmanager
def _autocast(device_type, dtype):
    """torch's own operators follow the CPU's setting, and ours that of their tensors' device."""
    before = torch.is_autocast_enabled(device_type), torch.get_autocast_dtype(device_type)
    with torch.amp.autocast("cpu", dtype):
        torch.set_autocast_enabled(device_type, True)
        torch.set_autocast_dtype(device_type, dtype)
        try:
            yield
        finally:
            torch.set_autocast_enabled(device_type, before[0])
            torch.set_autocast_dtype(device_type, before[1])


@contextlib.contextmanager
def in_place():
    """Gives the list of what runs on the GPU."""
    marks = _Marks()
    answers = {
        "current_device": lambda: 0,
        "device_count": lambda: 1,
        "get_device_name": lambda device=None: NAME,
        "is_available": lambda: True,
        "is_current_stream_capturing": lambda: False,
        "synchronize": lambda device=None: marks.calls.append("synchronize"),
    }
    with (
        cuda_stand_ins.in_place(),
        mock.patch.multiple(torch.cuda, **answers),
        mock.patch("driveops._tensor_versions.current_raw_stream", return_value=0),
        mock.patch.object(torch, "autocast", _autocast),
        mock.patch.object(devices, "cuda_problem", return_value=""),
        marks,
    ):
        yield marks.calls
