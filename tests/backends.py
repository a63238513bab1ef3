"""Which kernels take the tests' tensors. Those stay on the CPU, so that every backend meets the same numbers.

cpu: the CPU kernels.
emulated: the CUDA kernels, compiled for the emulator.
cuda: the CUDA kernels on a GPU, to which each call's tensors are copied.
rehearsal: the same on the hollow GPUs of emulator/hollow_runtime.cpp. Tests that need the kernels of torch
    on the GPU get the CPU in its place.
"""

import contextlib
import ctypes
import functools
import warnings
from pathlib import Path

import torch
from torch.utils._pytree import tree_map_only

from driveops import _native
from driveops_testing import opinfo

EMULATOR_BUILD = Path(__file__).parents[1] / "build/emulator/tests/emulator"
_EMULATED_LIBRARY = EMULATOR_BUILD / "libdriveops_cuda_emulated.so"


def set_up(kernels, thread_order, stack):
    """Returns the device for the tests whose own tensors are to be on it."""
    if kernels in ("emulated", "rehearsal"):
        emulate(thread_order)
    if kernels in ("cuda", "rehearsal"):
        _forward_cpu_calls(stack)
        opinfo.DEVICES_WITH_CUDA_KERNELS.add("cpu")
    return torch.device("cuda" if kernels == "cuda" else "cpu")


@functools.cache
def emulator():
    return ctypes.CDLL(str(_EMULATED_LIBRARY))


def emulate(thread_order):
    emulator().emulator_set_order(thread_order.encode())
    _native._library.driveops_emulate_cuda.restype = ctypes.c_bool
    assert _native._library.driveops_emulate_cuda(bytes(_EMULATED_LIBRARY))
    opinfo.DEVICES_WITH_CUDA_KERNELS.add("cpu")
    _supply_half_products()


@functools.cache
def _supply_half_products():
    """torch has this product on CUDA alone. The cache keeps the library alive, and with it the kernel."""

    def multiply(left, right, out_dtype, *, out):
        assert left.dtype == right.dtype != out_dtype == out.dtype == torch.float32
        assert left.dtype == torch.bfloat16 or not torch.backends.cuda.matmul.allow_fp16_accumulation
        return torch.bmm(left.float(), right.float(), out=out)

    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is overridden, should torch have one
        library.impl("bmm.dtype_out", multiply, "CPU")
    return library


def count_exchanges(function):
    """The shuffles and ballots that a call takes on the emulator, each once for its warp."""
    count = emulator().emulator_count_exchanges
    count.restype = ctypes.c_int64
    before = count()
    function()
    return count() - before


@contextlib.contextmanager
def observed_launches(describe=lambda stream: stream):
    """Gives a list, to which each launch on the emulator adds `describe` of its stream."""
    launches = []
    observer = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda stream: launches.append(describe(stream)))
    emulator().emulator_observe_launches(observer)
    try:
        yield launches
    finally:
        emulator().emulator_observe_launches(None)


def operators():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("driveops::")]
    return [getattr(torch.ops.driveops, name.removeprefix("driveops::")).default for name in names]


def _forward_cpu_calls(stack):
    library = stack.enter_context(torch.library._scoped_library("driveops", "IMPL"))

    def forward(kernel, keys, *arguments):
        results = kernel.call_boxed(keys, *tree_map_only(torch.Tensor, lambda t: _twin(t, "cuda"), arguments))
        return tree_map_only(torch.Tensor, lambda tensor: _twin(tensor, "cpu"), results)

    for operator in operators():
        if operator._schema.is_mutable:  # which only gets CPU tensors where the emulator takes those
            continue
        kernel = torch.library.get_kernel(operator, "CUDA")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is overridden
            library.impl(
                operator, functools.partial(forward, kernel), "CPU", with_keyset=True, allow_override=True
            )


def _twin(tensor, device):
    """With the same strides and alignment. Plain runs of memory are copied without torch's kernels."""
    memory = tensor.new_empty(0).set_(tensor.untyped_storage())
    twin = torch.empty_like(memory, device=device)
    runs = [slice(None)]
    if len(memory) > 2**30 > 2**10 * tensor.numel():  # few elements, spread along one axis
        *inner, (step, count) = sorted(zip(tensor.stride(), tensor.shape, strict=True))
        length = 1 + sum(stride * (size - 1) for stride, size in inner)
        runs = [slice(index * step, index * step + length) for index in range(count)]
    for run in runs:
        twin[run].copy_(memory[run])
    # Detached, since a kernel's result is not a view.
    return twin.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()
