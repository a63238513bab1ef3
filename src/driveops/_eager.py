"""The short way to a kernel. Registered autograd costs more than a small job does."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from driveops._transforms import Backward, Save


def is_plain_call(arguments: tuple[Any, ...]) -> bool:
    """Whether nothing traces, transforms or intercepts it, and so would miss the dispatcher's autograd."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._get_tracing_state()
        or torch.overrides.has_torch_function(arguments)
    )


def plain_call(name: str, overload: Any, save: Save | None, backward: Backward) -> Callable[..., Any]:
    def forward(ctx: Any, *arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            results = overload(*arguments)
        if save is not None:
            save(ctx, arguments, results)
        return results

    # With a `setup_context`, `apply` would inspect the signature on every call.
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    recorded: Any = type(name, (torch.autograd.Function,), members)

    def call(*arguments: Any) -> Any:
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            return recorded.apply(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return overload(*arguments)

    return call
