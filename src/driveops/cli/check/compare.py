"""Compares one operator on one device with its reference on the CPU."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import driveops
from driveops._trees import leaves, map_leaves
from driveops.cli.check.cases import CASES, Arguments
from driveops.cli.check.rounding import inner_rounding
from driveops.cli.devices import deterministic_mode
from driveops.cli.precision import matmul_precision

_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
# Of the largest value, for float32 arithmetic and for float64. One rounding to a result's dtype comes on top.
_ARITHMETIC_ERROR = 2e-5, 1e-12


def errors(operator: str, device: torch.device) -> Iterator[float]:
    """Per case, dtype and mode, the worst error of results and gradients, as a share of what is allowed."""
    torch.manual_seed(0)
    for case in CASES[operator]():
        for dtype in _DTYPES:
            # Positions stay float32 beside half features, as under autocast.
            arguments = _moved(case, "cpu", torch.promote_types(dtype, torch.float32))
            halves = [name for name in case if getattr(case[name], "dtype", None) == torch.float16]
            arguments |= _moved({name: case[name] for name in (next(iter(case)), *halves)}, "cpu", dtype)
            expected = _evaluate(
                getattr(driveops.reference, operator), _moved(arguments, "cpu", torch.float64)
            )
            inner = inner_rounding(operator, arguments, _upstream(expected[0]), device)
            names = ["output", *(name for name, value in case.items() if _is_variable(value))]
            margins = {names.index(name): margin for name, margin in inner.items()}
            for deterministic in False, True:
                with deterministic_mode(deterministic), matmul_precision("ieee"):
                    actual = _evaluate(getattr(driveops, operator), _moved(arguments, device))
                pairs = enumerate(zip(actual, expected, strict=True))
                yield max(_error(*pair, dtype, margins.get(place, 0)) for place, pair in pairs)


def _moved(arguments: Arguments, device: torch.device | str, dtype: torch.dtype | None = None) -> Arguments:
    def move(tensor: Tensor) -> Tensor:
        moved = tensor.detach().to(device, dtype if tensor.is_floating_point() else None)
        return moved.requires_grad_(tensor.requires_grad)

    moved: Arguments = map_leaves(Tensor, move, arguments)
    return moved


def _is_variable(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _upstream(output: Tensor) -> Tensor:
    """Exact in every dtype."""
    return (torch.arange(output.numel()) * 7 % 31 - 15).view(output.shape) / 8


def _evaluate(function: Callable[..., Tensor | tuple[Tensor, ...]], arguments: Arguments) -> list[Tensor]:
    outputs: list[Tensor] = leaves(function(**arguments))
    variables = [value for value in leaves(arguments) if _is_variable(value)]
    if not variables:
        return [output.cpu() for output in outputs]
    output = outputs[0]  # no other has a gradient
    gradients = torch.autograd.grad(output, variables, _upstream(output).to(output), materialize_grads=True)
    return [result.detach().cpu() for result in (*outputs, *gradients)]


def _error(actual: Tensor, expected: Tensor, dtype: torch.dtype, margin: Tensor | float) -> float:
    if actual.shape != expected.shape or not actual.is_floating_point():
        return 0.0 if torch.equal(actual, expected) else torch.inf
    sizes = expected.abs().nan_to_num(posinf=0)  # a missing neighbour's distance must not widen the bounds
    allowed = sizes * torch.finfo(actual.dtype).eps + margin
    allowed += _ARITHMETIC_ERROR[dtype == torch.float64] * max(float(sizes.max()), 1)
    differences = (actual - expected).abs().where(actual != expected, 0)
    return float((differences / allowed).nan_to_num(torch.inf, torch.inf).max())
