"""The fast path of an eager call. It bypasses registered autograd, which costs more than a small kernel."""

from collections.abc import Callable
from typing import Any

import torch

from driveops._torch_internals import (
    any_requires_grad,
    are_functorch_transforms_active,
    bare_kernel,
    below_autograd,
    call_backward_directly,
    forward_mode_level,
    is_tracing,
)
from driveops._transforms import Backward, SetupContext

_is_compiling = torch.compiler.is_compiling
_is_intercepted = torch.overrides.has_torch_function


def is_plain_call(arguments: tuple[Any, ...]) -> bool:
    """Whether no tracer, transform or `__torch_function__` needs to see the call in the dispatcher."""
    return not (
        _is_compiling()
        or are_functorch_transforms_active()
        or forward_mode_level() >= 0
        or is_tracing()
        or _is_intercepted(arguments)
    )


def plain_call(
    name: str, overload: Any, setup_context: SetupContext | None, backward: Backward
) -> Callable[..., Any]:
    if below_autograd is None:
        return overload  # type: ignore[no-any-return]
    kernel, is_grad_enabled = bare_kernel(overload), torch.is_grad_enabled

    def forward(ctx: Any, *arguments: Any) -> Any:
        with below_autograd():
            results = kernel(*arguments)
        if setup_context is not None:
            setup_context(ctx, arguments, results)
        return results

    # With a `setup_context` method, `apply` would inspect the signature on every call.
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(name, (torch.autograd.Function,), members)
    call_backward_directly(function, backward)

    def call(*arguments: Any) -> Any:
        if is_grad_enabled() and any_requires_grad(*arguments):
            return function.apply(*arguments)
        with below_autograd():
            return kernel(*arguments)

    return call
