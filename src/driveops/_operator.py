"""Makes a compiled kernel a full citizen of torch: schema, shapes, autograd and function transforms."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import driveops._native  # noqa: F401  (registers the kernels)
from driveops._eager import is_plain_call, plain_call
from driveops._transforms import Backward, Save, as_autograd_function, looping_vmap_rule, refuse_forward_mode

_LIBRARY = torch.library.Library("driveops", "DEF")

# The core's std::invalid_argument, which newer torch turns into RuntimeError, and a schema's own type error.
_BAD_ARGUMENT = re.compile(r"\w+: [\w ]+ must be |driveops::\w+\(\) Expected a value of type")
_OUT_OF_MEMORY = re.compile(r"\w+: out of memory")
_CONSTANT_TYPES = (
    torch.IntType.get(),
    torch.FloatType.get(),
    torch.ListType.ofFloats(),
)  # of a schema, unlike SymInt
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)

# What `define_operator` returned, by name. torch.compile can follow a call from here, but not from a closure.
CALLS: dict[str, Callable[..., Any]] = {}


def define_operator(
    schema: str,
    fake: Callable[..., Any],
    save: Save | None = None,
    backward: Backward | None = None,
) -> Callable[..., Any]:
    """Registers an operator and returns the function that calls it, with positional arguments.

    `fake` gives empty results of the right shapes. `save` and `backward` are autograd's two callbacks;
    an operator whose results are all integers has neither.
    """
    name = schema.partition("(")[0]
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    overload = getattr(torch.ops.driveops, name).default
    torch.library.register_fake(overload, _on_one_device(name, fake), lib=_LIBRARY)
    torch.library.register_vmap(overload, looping_vmap_rule(overload), lib=_LIBRARY)
    if backward is None:
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
        plain, transformable = overload._op, overload
    else:
        torch.library.register_autograd(overload, backward, setup_context=save, lib=_LIBRARY)
        refuse_forward_mode(_LIBRARY, name, overload)
        transformable = as_autograd_function(name, overload, save, backward).apply
        plain = plain_call(name, overload, save, backward)

    constants = [
        (position, argument.name)
        for position, argument in enumerate(overload._schema.arguments)
        if argument.real_type in _CONSTANT_TYPES
    ]

    def call(*arguments: Any) -> Any:
        try:
            if is_plain_call(arguments):
                return plain(*arguments)
            for position, argument in constants if _is_exporting() else ():
                _require_constant(name, argument, arguments[position])
            # Under torch.func, registered autograd raises. An autograd.Function works, but costs more.
            if torch._C._are_functorch_transforms_active():
                return transformable(*arguments)
            return overload(*arguments)
        except (RuntimeError, ValueError) as error:
            if message := _bad_argument_message(name, overload, arguments, error):
                raise ValueError(message) from None
            if _OUT_OF_MEMORY.match(str(error)):
                raise torch.OutOfMemoryError(str(error)) from None
            raise

    CALLS[name] = call
    return call


def _is_exporting() -> bool:
    """Inside torch.compile, the function alone is always true on torch 2.10."""
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


def _require_constant(name: str, argument: str, value: Any) -> None:
    """torch would take the example's value and add a guard, which the ONNX exporter drops."""
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    for number in value if isinstance(value, list | tuple) else [value]:
        if isinstance(number, _NUMBERS) and not has_static_value(number):
            raise ValueError(
                f"{name}: {argument} must be a constant in an exported graph, but it follows a dynamic size "
                "or a tensor. Pass Python numbers"
            )


def _bad_argument_message(
    name: str, overload: Any, arguments: tuple[Any, ...], error: Exception
) -> str | None:
    # torch lets None pass for a tensor, and then fails in ways that do not name it.
    for declared, argument in zip(overload._schema.arguments, arguments, strict=True):
        if argument is None and not isinstance(declared.type, torch.OptionalType):
            return f"{name}: {declared.name} must be a {declared.type}, got None"
    return str(error) if _BAD_ARGUMENT.match(str(error)) else None


def _on_one_device(name: str, fake: Callable[..., Any]) -> Callable[..., Any]:
    """One meta tensor among real ones selects the fake kernel, whose result would pass for a real one."""

    def checked(*arguments: Any) -> Any:
        devices = {str(argument.device) for argument in arguments if isinstance(argument, Tensor)}
        if len(devices) > 1:
            raise ValueError(f"{name}: tensors must be on one device, got {sorted(devices)}")
        return fake(*arguments)

    return checked
