"""An operator under vmap, torch.func and forward mode."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

Save = Callable[[Any, tuple[Any, ...], Any], None]
Backward = Callable[..., tuple[Tensor | None, ...]]


def looping_vmap_rule(overload: Any, transforms: tuple[str, ...]) -> Callable[..., Any]:
    """One call per element. Each kernel threads by itself, and an input that is shared is not expanded."""
    names = [argument.name for argument in overload._schema.arguments]

    def element(name: str, argument: Any, axis: Any, index: int) -> Any:
        if not isinstance(axis, int):
            return argument
        if argument.shape[axis]:
            return argument.select(axis, index)
        # The sum over an empty batch is zeros, from which the call still learns the result's shape.
        zeros = argument.sum(axis)
        return zeros + torch.eye(*zeros.shape[-2:]).to(zeros) if name in transforms else zeros

    def rule(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
        results = [
            overload(*(element(*each, index) for each in zip(names, arguments, axes, strict=True)))
            for index in range(max(info.batch_size, 1))
        ]
        if isinstance(results[0], Tensor):
            return torch.stack(results)[: info.batch_size], 0
        return tuple(torch.stack(column)[: info.batch_size] for column in zip(*results, strict=True)), 0

    return rule


def as_autograd_function(name: str, overload: Any, save: Save | None, backward: Backward) -> Any:
    def forward(*arguments: Any) -> Any:
        return overload(*arguments)

    # torch.compile counts the parameters, to tell whether the first is `ctx`.
    positional = inspect.Parameter.POSITIONAL_ONLY
    parameters = [inspect.Parameter(argument.name, positional) for argument in overload._schema.arguments]
    vars(forward)["__signature__"] = inspect.Signature(parameters)
    members = {
        "generate_vmap_rule": True,
        "forward": staticmethod(forward),
        "setup_context": staticmethod(save or _save_nothing),
        "backward": staticmethod(backward),
    }
    return type(name, (torch.autograd.Function,), members)


def _save_nothing(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    pass


def refuse_forward_mode(library: torch.library.Library, name: str, overload: Any) -> None:
    """Registered autograd drops tangents silently. The guard is in the dispatcher, so graphs meet it too."""

    def guarded(registered: Any, keys: Any, *arguments: Any) -> Any:
        if forward_ad._current_level >= 0 and any(
            isinstance(argument, Tensor) and forward_ad.unpack_dual(argument).tangent is not None
            for argument in arguments
        ):
            raise NotImplementedError(f"{name} has no forward-mode derivative (jvp)")
        return registered.call_boxed(keys, *arguments)

    for key in "AutogradCPU", "AutogradCUDA":
        library.impl(name, partial(guarded, torch.library.get_kernel(overload, key)), key, with_keyset=True)
