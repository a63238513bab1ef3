"""The short way to a kernel. Registered autograd costs more than a small job does."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from driveops._transforms import Backward, Save

_is_compiling = torch.compiler.is_compiling
_is_transformed = torch._C._are_functorch_transforms_active
_is_traced = torch._C._is_tracing
_is_intercepted = torch._C._has_torch_function
_below_autograd = torch._C._AutoDispatchBelowAutograd


def is_plain_call(arguments: tuple[Any, ...]) -> bool:
    """Whether nothing traces, transforms or intercepts it, and so would miss the dispatcher's autograd."""
    return not (
        _is_compiling()
        or _is_transformed()
        or forward_ad._current_level >= 0
        or _is_traced()
        or _is_intercepted(arguments)
    )


def plain_call(name: str, overload: Any, save: Save | None, backward: Backward) -> Callable[..., Any]:
    kernel, is_grad_enabled, any_requires_grad = (
        overload._op,
        torch.is_grad_enabled,
        torch._C._any_requires_grad,
    )

    def forward(ctx: Any, *arguments: Any) -> Any:
        with _below_autograd():
            results = kernel(*arguments)
        if save is not None:
            save(ctx, arguments, results)
        return results

    # With a `setup_context`, `apply` would inspect the signature on every call.
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    recorded: Any = type(name, (torch.autograd.Function,), members)
    # This skips Python of torch's that looks for a `vjp`.
    recorded._backward_cls.apply = backward

    def call(*arguments: Any) -> Any:
        if is_grad_enabled() and any_requires_grad(*arguments):
            return recorded.apply(*arguments)
        with _below_autograd():
            return kernel(*arguments)

    return call
