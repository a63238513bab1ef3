"""Makes a compiled kernel a full citizen of torch: schema, shapes, autograd and function transforms."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import driveops._native  # noqa: F401  (registers the kernels)

_LIBRARY = torch.library.Library("driveops", "DEF")

# The core's std::invalid_argument, which newer torch turns into RuntimeError, and a schema's own type error.
_BAD_ARGUMENT = re.compile(r"\w+: [\w ]+ must be |driveops::\w+\(\) Expected a value of type")

Save = Callable[[Any, tuple[Any, ...], Any], None]
Backward = Callable[..., tuple[Tensor | None, ...]]


def define_operator(
    schema: str, fake: Callable[..., Any], save: Save | None = None, backward: Backward | None = None
) -> Callable[..., Any]:
    """Registers an operator and returns the function that calls it, with positional arguments.

    `fake` gives empty results of the right shapes. `save` and `backward` are autograd's two callbacks;
    an operator whose results are all integers has neither.
    """
    name = schema.partition("(")[0]
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    overload = getattr(torch.ops.driveops, name).default
    torch.library.register_fake(overload, fake, lib=_LIBRARY)
    torch.library.register_vmap(overload, _looping_vmap_rule(overload), lib=_LIBRARY)
    if backward is None:
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
        transformable = overload
    else:
        torch.library.register_autograd(overload, backward, setup_context=save, lib=_LIBRARY)
        transformable = _as_autograd_function(name, overload, save or _save_nothing, backward).apply

    def call(*arguments: Any) -> Any:
        try:
            # Under these, torch's registered autograd raises for `grad` and gives silent zeros for `jvp`.
            # An autograd.Function does the first and refuses the second, but costs more per call.
            if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
                return transformable(*arguments)
            return overload(*arguments)
        except (RuntimeError, ValueError) as error:
            for declared, argument in zip(overload._schema.arguments, arguments, strict=True):
                if argument is None:
                    raise ValueError(f"{name}: {declared.name} must be a {declared.type}, got None") from None
            if _BAD_ARGUMENT.match(str(error)):
                raise ValueError(str(error)) from None
            raise

    return call


def refuse_second_order(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    """The `backward` of a backward operator that has no formula."""
    raise NotImplementedError("driveops: this operator is differentiable only once")


def only_needed(gradients: tuple[Tensor, ...], needs: tuple[bool, ...]) -> list[Tensor | None]:
    """A backward kernel returns an empty tensor for a gradient that is not needed; autograd wants None."""
    return [gradient if needed else None for gradient, needed in zip(gradients, needs, strict=True)]


def fake_gradient(like: Tensor, needed: bool) -> Tensor:
    return like.new_empty(like.shape if needed else (0,))


def is_channels_last(tensor: Tensor) -> bool:
    """Whether a gradient should have axis 1 innermost, which spares autograd a copy of it."""
    return bool(tensor.stride(1) == 1 and tensor.stride(-1) != 1)


def _save_nothing(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    pass


def _as_autograd_function(name: str, overload: Callable[..., Any], save: Save, backward: Backward) -> Any:
    def forward(*arguments: Any) -> Any:
        return overload(*arguments)

    members = {
        "generate_vmap_rule": True,
        "forward": staticmethod(forward),
        "setup_context": staticmethod(save),
        "backward": staticmethod(backward),
    }
    return type(name, (torch.autograd.Function,), members)


def _looping_vmap_rule(overload: Callable[..., Any]) -> Callable[..., Any]:
    """One call per element. Each kernel threads by itself, and an input that is shared is not expanded."""

    def element(argument: Any, axis: Any, index: int) -> Any:
        if not isinstance(axis, int):
            return argument
        # The sum over an empty batch is zeros, from which the call still learns the result's shape.
        return argument.select(axis, index) if argument.shape[axis] else argument.sum(axis)

    def rule(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
        results = [
            overload(*(element(*pair, index) for pair in zip(arguments, axes, strict=True)))
            for index in range(max(info.batch_size, 1))
        ]
        if isinstance(results[0], Tensor):
            return torch.stack(results)[: info.batch_size], 0
        return tuple(torch.stack(column)[: info.batch_size] for column in zip(*results, strict=True)), 0

    return rule
