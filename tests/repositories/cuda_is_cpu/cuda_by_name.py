"""The further ways in which code on mmcv 1.x asks for a GPU. torch and driveops still see none."""

import functools
import sys

import torch
from torch.nn.parallel import distributed

_FACTORIES = "tensor as_tensor zeros ones empty full arange linspace eye rand randn randint randperm"
_CHOOSING_LIBRARIES = ("mmcv.ops", "mmdet.models", "mmdet3d.")  # which choose a kernel by the device


def _caller():
    """The module and the file that called the function which calls this."""
    frame = sys._getframe(2)
    return frame.f_globals.get("__name__", ""), frame.f_code.co_filename


def _sees_a_gpu(module, file):
    if module.startswith(_CHOOSING_LIBRARIES):
        return True
    return "site-packages" not in file and not module.startswith("driveops")


def _on_the_cpu(value):
    return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


def _translating(function):
    @functools.wraps(function)
    def call(*arguments, **options):
        if type(options.get("device")) is int:
            options["device"] = "cpu"
        return function(*map(_on_the_cpu, arguments), **{k: _on_the_cpu(v) for k, v in options.items()})

    return call


for name in [*_FACTORIES.split(), "zeros_like", "ones_like", "load"]:
    setattr(torch, name, _translating(getattr(torch, name)))
torch.nn.Module.to = _translating(torch.nn.Module.to)
torch.UntypedStorage.cuda = torch.TypedStorage.cuda = torch.Tensor.cuda
_to = _translating(torch.Tensor.to)


def to(self, *arguments, **options):
    """`auto_fp16` narrows a module's inputs and counts on CUDA's autocast, which is off here."""
    if _caller()[0] == "mmcv.runner.fp16_utils" and arguments == (torch.half,):
        return self
    return _to(self, *arguments, **options)


torch.Tensor.to = to
torch.Tensor.is_cuda = property(lambda _: _sees_a_gpu(*_caller()))
torch.cuda.is_available = lambda: _sees_a_gpu(*_caller())


def _answer(name, value):
    original = getattr(torch.cuda, name)

    def call(*arguments, **options):
        return original(*arguments, **options) if _caller()[0].startswith(("torch.", "driveops")) else value

    setattr(torch.cuda, name, call)


for name, value in [
    ("current_device", 0),
    ("device_count", 1),
    ("get_device_name", "CPU"),
    ("max_memory_allocated", 0),
    ("set_device", None),
    ("synchronize", None),
]:
    _answer(name, value)

_init_process_group = torch.distributed.init_process_group
torch.distributed.init_process_group = lambda backend, *rest, **options: _init_process_group(
    "gloo", *rest, **options
)
_wrap_in_ddp = distributed.DistributedDataParallel.__init__


def wrap_in_ddp(self, module, device_ids=None, *rest, **options):
    _wrap_in_ddp(self, module, None, *rest, **options)
    if device_ids and hasattr(self, "train_step"):  # mmcv's unpacks its containers only for a device
        self.device_ids = _TheCpu()


class _TheCpu(list):
    """mmcv's name for it, [-1], which `torch.device` would refuse."""

    def __init__(self):
        super().__init__([-1])

    def __getitem__(self, index):
        return 0 if _caller()[0].startswith("torch.") else super().__getitem__(index)


distributed.DistributedDataParallel.__init__ = wrap_in_ddp
