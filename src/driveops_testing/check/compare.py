"""Compares one operator on one device with its reference on the CPU."""

from collections.abc import Iterator
from types import ModuleType

import torch
from torch import Tensor

import driveops
from driveops._other_devices import has_float64
from driveops.cli.devices import deterministic_mode
from driveops.cli.precision import matmul_precision
from driveops_testing.arguments import Arguments, cast, map_tensors, with_gradients
from driveops_testing.check.cases import cases_of, in_each_dtype
from driveops_testing.op_db import OP_DB
from driveops_testing.opinfo import OpInfo

# Of the largest value, for float32 arithmetic and for float64. One rounding to a result's dtype comes on top.
_ARITHMETIC_ERROR = 2e-5, 1e-12


def errors(operator: str, device: torch.device) -> Iterator[float]:
    """Per case, dtype and mode, the worst error of results and gradients, as a share of what is allowed."""
    for op in OP_DB:
        if op.name == operator:
            yield from record_errors(op, device)


def record_errors(op: OpInfo, device: torch.device) -> Iterator[float]:
    torch.manual_seed(0)
    for case in cases_of(op):
        for dtype, arguments in in_each_dtype(op, case).items():
            if dtype == torch.float64 and not has_float64(device):
                continue
            expected = _evaluate(op, driveops.reference, cast(arguments, torch.float64))
            margins = op.inner_rounding(arguments, _upstream(expected["output"]), device)
            for deterministic in False, True:
                with deterministic_mode(deterministic), matmul_precision("ieee"):
                    actual = _evaluate(op, driveops, map_tensors(arguments, lambda tensor: tensor.to(device)))
                yield max(
                    _error(actual[name], expected[name], dtype, margins.get(name, 0)) for name in expected
                )


def _upstream(output: Tensor) -> Tensor:
    """Exact in every dtype."""
    return (torch.arange(output.numel()) * 7 % 31 - 15).view(output.shape) / 8


def _evaluate(op: OpInfo, module: ModuleType, arguments: Arguments) -> dict[str, Tensor]:
    """The results and the gradients by name, on the CPU."""
    variables = [name for name in op.variables if arguments[name] is not None]
    arguments = with_gradients(arguments, variables)
    output, *others = op.all_results(module, **arguments)
    results = {"output": output} | {f"output {number}": other for number, other in enumerate(others, start=2)}
    if variables:
        leaves, upstream = [arguments[name] for name in variables], _upstream(output).to(output)
        results |= zip(
            variables, torch.autograd.grad(output, leaves, upstream, materialize_grads=True), strict=True
        )
    return {name: result.detach().cpu() for name, result in results.items()}


def _error(actual: Tensor, expected: Tensor, dtype: torch.dtype, margin: Tensor | float) -> float:
    if actual.shape != expected.shape or not actual.is_floating_point():
        return 0.0 if torch.equal(actual, expected) else torch.inf
    sizes = expected.abs().nan_to_num(posinf=0)  # a missing neighbour's distance must not widen the bounds
    allowed = sizes * torch.finfo(actual.dtype).eps + margin
    allowed += _ARITHMETIC_ERROR[dtype == torch.float64] * max(float(sizes.max()), 1)
    differences = (actual - expected).abs().where(actual != expected, 0)
    return float((differences / allowed).nan_to_num(torch.inf, torch.inf).max())
