"""Makes a compiled kernel a full citizen of torch: schema, shapes, autograd and function transforms."""

from collections.abc import Callable
from typing import Any

import torch

import driveops._native  # noqa: F401  (registers the kernels)
from driveops._eager import is_plain_call, plain_call
from driveops._errors import typed_error
from driveops._other_devices import register_cpu_fallback, require_one_device
from driveops._schema import Schema, parse_schema
from driveops._torch_internals import (
    are_functorch_transforms_active,
    bare_kernel,
    has_static_value,
    is_exporting,
)
from driveops._transforms import (
    Backward,
    SetupContext,
    as_autograd_function,
    looping_vmap_rule,
    refuse_forward_mode,
)

_LIBRARY = torch.library.Library("driveops", "DEF")

_CONSTANT_TYPES = ("int", "float", "float[]")  # of a schema, unlike SymInt
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)

# What `define_operator` returned, by name. torch.compile can follow a call from here, but not from a closure.
CALLS: dict[str, Callable[..., Any]] = {}
SCHEMAS: dict[str, Schema] = {}


def define_operator(
    schema: str,
    fake: Callable[..., Any],
    setup_context: SetupContext | None = None,
    backward: Backward | None = None,
) -> Callable[..., Any]:
    """Registers an operator and returns the function that calls it, with positional arguments.

    `fake` gives empty results of the right shapes. `setup_context` and `backward` are autograd's two
    callbacks; an operator without a gradient has neither.
    """
    declared = parse_schema(schema)
    name = declared.name
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    overload = getattr(torch.ops.driveops, name).default
    torch.library.register_fake(overload, _on_one_device(name, fake), lib=_LIBRARY)
    torch.library.register_vmap(overload, looping_vmap_rule(overload), lib=_LIBRARY)
    register_cpu_fallback(_LIBRARY, name, overload)
    if backward is None:
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
        plain, transformable = bare_kernel(overload), overload
    else:
        torch.library.register_autograd(overload, backward, setup_context=setup_context, lib=_LIBRARY)
        refuse_forward_mode(_LIBRARY, name, overload)
        transformable = as_autograd_function(declared, overload, setup_context, backward).apply
        plain = plain_call(name, overload, setup_context, backward)

    constants = [
        (position, argument.name)
        for position, argument in enumerate(declared.arguments)
        if argument.type in _CONSTANT_TYPES
    ]

    def call(*arguments: Any) -> Any:
        try:
            if is_plain_call(arguments):
                return plain(*arguments)
            for position, argument in constants if is_exporting() else ():
                _require_constant(name, argument, arguments[position])
            # Under torch.func, registered autograd raises. An autograd.Function works, but costs more.
            if are_functorch_transforms_active():
                try:
                    return transformable(*arguments)
                except RuntimeError as error:  # `functionalize` takes only the registered operator
                    if "Functionalize rule" not in str(error):
                        raise
            return overload(*arguments)
        except (RuntimeError, ValueError) as error:
            if typed := typed_error(declared, arguments, error):
                raise typed from None
            raise

    CALLS[name], SCHEMAS[name] = call, declared
    return call


def _require_constant(name: str, argument: str, value: Any) -> None:
    """torch would take the example's value and add a guard, which the ONNX exporter drops."""
    for number in value if isinstance(value, list | tuple) else [value]:
        if isinstance(number, _NUMBERS) and not has_static_value(number):
            raise ValueError(
                f"{name}: {argument} must be a constant in an exported graph, but it follows a dynamic size "
                "or a tensor. Pass Python numbers"
            )


def _on_one_device(name: str, fake: Callable[..., Any]) -> Callable[..., Any]:
    """One meta tensor among real ones selects the fake kernel, whose result would pass for a real one."""

    def checked(*arguments: Any) -> Any:
        require_one_device(name, arguments)
        return fake(*arguments)

    return checked
