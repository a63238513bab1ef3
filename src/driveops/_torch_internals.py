"""Every private name of torch that the operators use, each with a fallback for a torch that lacks it.

Where torch has the name, ours is the very same object: a call costs no more, and torch.compile knows it.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

_Function = TypeVar("_Function", bound=Callable[..., Any])


def torch_private(path: str, fallback: Any = None) -> Any:
    """Looks up a private name of torch, which any release may remove.

    Args:
        path: the dotted name under `torch`. Its module must already be imported.
        fallback: what to return where torch lacks the name. Give a slower, public way to do the same.

    Example:
        >>> torch_private("_C._no_such_function", print)
        <built-in function print>
    """
    try:
        return reduce(getattr, path.split("."), torch)
    except AttributeError:
        return fallback


def assume_constant_result(function: _Function) -> _Function:
    """The public decorator imports the compiler, which is slow. Up to torch 2.16 it only sets this flag."""
    if torch.__version__ >= "2.17":
        torch.compiler.assume_constant_result(function)
    else:
        vars(function)["_dynamo_marked_constant"] = True
    return function


class _RefusedByTransforms(torch.autograd.Function):
    """torch.func refuses a function without a `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        pass


@assume_constant_result
def _try_transforms() -> bool:
    try:
        _RefusedByTransforms.apply()
    except RuntimeError:
        return True
    return False


def _are_sizes_traced() -> bool:
    return isinstance(torch.empty(0, device="cpu").size(0), Tensor)


def _assert_now(condition: Tensor, message: str) -> None:
    if not torch.compiler.is_compiling() and not condition:
        raise RuntimeError(message)


def _fp32_precision(backend: str, operation: str) -> Any:
    return torch_private(f"backends.{backend}.{operation}.fp32_precision", "ieee")


is_tracing: Callable[[], bool] = torch_private("_C._is_tracing", _are_sizes_traced)  # by torch.jit.trace
are_functorch_transforms_active: Callable[[], bool] = torch_private(
    "_C._are_functorch_transforms_active", _try_transforms
)
# Only a False is sure: after a True, ask `torch.is_autocast_enabled` about the device.
is_any_autocast_enabled: Callable[[], bool] = torch_private("_C._is_any_autocast_enabled", lambda: True)
# Negative only where no tensor has a tangent.
forward_mode_level: Callable[[], int] = partial(getattr, forward_ad, "_current_level", 0)
# The `cudaStream_t` of the GPU with this index.
current_raw_stream: Callable[[int], int] = torch_private(
    "_C._cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)
# Counts in-place writes. Inference tensors have none. None where torch does not tell: then cache nothing.
version_counter: Callable[[Tensor], int | None] = (
    attrgetter("_version") if hasattr(Tensor, "_version") else lambda tensor: None
)
assert_async: Callable[[Tensor, str], None] = torch_private("_assert_async", _assert_now)
# Tells the compiler a fact about sizes, which its graph checks when it runs.
check: Callable[[Any], None] = torch_private("_check", lambda condition: None)
_precision_of = torch_private("_C._get_fp32_precision_getter", _fp32_precision)
any_requires_grad: Callable[..., bool] = torch_private(
    "_C._any_requires_grad",
    lambda *arguments: any(getattr(each, "requires_grad", False) for each in arguments),
)
# A tensor of a subclass with a shape and no memory. None: `sparse.fuse` defers nothing.
make_wrapper: Any = getattr(Tensor, "_make_wrapper_subclass", None)
# Makes C++ raise when it asks for the address of such a tensor.
hide_address: Callable[[Tensor], None] = torch_private(
    "_C._set_throw_on_mutable_data_ptr", lambda tensor: None
)
_storage_use_count = torch_private("_C._storage_Use_Count")
below_autograd: Any = torch_private("_C._AutoDispatchBelowAutograd")  # None: no eager fast path

if TYPE_CHECKING:
    from torch.nn.modules.batchnorm import _BatchNorm

    BatchNorm = _BatchNorm
else:  # the base of all batch norms
    BatchNorm = next(
        base for base in torch.nn.BatchNorm1d.__mro__ if issubclass(torch.nn.SyncBatchNorm, base)
    )


@assume_constant_result  # torch.compile guards the setting by itself
def allows_tf32() -> bool:
    """`torch.backends.cuda.matmul.allow_tf32` raises in a program that has used the newer setting."""
    return bool(_precision_of("cuda", "matmul") == "tf32")


def may_have_aliases(tensor: Tensor) -> bool:
    """Whether a view, NumPy, DLPack or C++ may refer to its memory. Borrowed memory is not resizable."""
    storage = tensor.untyped_storage()
    if _storage_use_count is None or not hasattr(tensor, "_use_count") or not storage.resizable():
        return True
    return bool(tensor._use_count() > 1 or _storage_use_count(storage._cdata) > 2)  # `storage` is one


def has_compiled_part(module: torch.nn.Module) -> bool:
    """Whether it or a module in it went through `torch.compile` or `Module.compile`."""
    own = vars(module)
    if own.get("_compiled_call_impl") is not None or "_orig_mod" in own["_modules"]:
        return True
    return any(each is not None and has_compiled_part(each) for each in own["_modules"].values())


def never_compile_alone(function: _Function) -> _Function:
    """Unlike `torch.compiler.disable`, it lets a graph inline the function, and imports no compiler."""
    frames = torch_private("_C._dynamo.eval_frame")
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def is_exporting() -> bool:
    """Inside torch.compile, the function alone is always true on torch 2.10."""
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


def has_static_value(number: Any) -> bool:
    """Whether a number in a graph follows no dynamic size. The compiler has imported the module by then."""
    shapes = torch.fx.experimental.symbolic_shapes
    if hasattr(shapes, "has_static_value"):
        return shapes.has_static_value(number)
    return isinstance(number, int | float)


def guard_or_true(condition: Any) -> bool:
    """A condition on sizes in a graph, or True if they are not known before it runs."""
    shapes = torch.fx.experimental.symbolic_shapes
    if hasattr(shapes, "guard_or_true"):
        return shapes.guard_or_true(condition)
    return condition is not False


def bare_kernel(overload: Any) -> Any:
    """An operator without the Python around its call."""
    return getattr(overload, "_op", overload)


def call_backward_directly(function: Any, backward: Callable[..., Any]) -> None:
    """Skips Python of torch's that looks for a `vjp` in an `autograd.Function`."""
    if hasattr(function, "_backward_cls"):
        function._backward_cls.apply = backward
