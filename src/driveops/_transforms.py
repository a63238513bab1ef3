"""An operator under vmap, torch.func and forward-mode autograd."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from driveops._other_devices import DISPATCH_KEYS
from driveops._schema import Schema
from driveops._torch_internals import forward_mode_level
from driveops._trees import map_leaves

SetupContext = Callable[[Any, tuple[Any, ...], Any], None]
Backward = Callable[..., tuple[Tensor | None, ...]]


def looping_vmap_rule(overload: Any) -> Callable[..., Any]:
    """One call per element. Each kernel threads by itself, and an input that is shared is not expanded."""

    def rule(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
        if info.batch_size == 0:
            return _empty_batch(overload, axes, arguments), 0
        results = [
            overload(
                *(
                    argument.select(axis, index) if isinstance(axis, int) else argument
                    for argument, axis in zip(arguments, axes, strict=True)
                )
            )
            for index in range(info.batch_size)
        ]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        return tuple(torch.stack(column) for column in zip(*results, strict=True)), 0

    return rule


def _empty_batch(overload: Any, axes: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    """Shapes come from the fake kernel, since no made-up element would pass every check of content."""
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    elements = (
        argument.sum(axis, dtype=argument.dtype) if isinstance(axis, int) else argument
        for argument, axis in zip(arguments, axes, strict=True)
    )
    shapes = overload(*map_leaves(Tensor, partial(torch.empty_like, device="meta"), tuple(elements)))

    def empty(shaped: Tensor) -> Tensor:
        result = tensors[0].new_empty(0, *shaped.shape, dtype=shaped.dtype)
        links = (tensor.sum() for tensor in tensors if shaped.is_floating_point())  # for autograd
        return sum(links, result)

    return map_leaves(Tensor, empty, shapes)


def as_autograd_function(
    schema: Schema, overload: Any, setup_context: SetupContext | None, backward: Backward
) -> Any:
    def forward(*arguments: Any) -> Any:
        return overload(*arguments)

    # torch.compile counts the parameters, to tell whether the first is `ctx`.
    positional = inspect.Parameter.POSITIONAL_ONLY
    parameters = [inspect.Parameter(argument.name, positional) for argument in schema.arguments]
    vars(forward)["__signature__"] = inspect.Signature(parameters)
    members = {
        "generate_vmap_rule": True,
        "forward": staticmethod(forward),
        "setup_context": staticmethod(setup_context or _setup_nothing),
        "backward": staticmethod(backward),
    }
    return type(schema.name, (torch.autograd.Function,), members)


def _setup_nothing(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    pass


def refuse_forward_mode(library: torch.library.Library, name: str, overload: Any) -> None:
    """Registered autograd drops tangents silently. The guard is in the dispatcher, so graphs meet it too."""

    def guarded(registered: Any, keys: Any, *arguments: Any) -> Any:
        if forward_mode_level() >= 0 and any(
            isinstance(argument, Tensor) and forward_ad.unpack_dual(argument).tangent is not None
            for argument in arguments
        ):
            raise NotImplementedError(f"{name} has no forward-mode derivative (jvp)")
        return registered.call_boxed(keys, *arguments)

    for key in (f"Autograd{backend}" for backend in ("CPU", "CUDA", *DISPATCH_KEYS)):
        library.impl(name, partial(guarded, torch.library.get_kernel(overload, key)), key, with_keyset=True)
