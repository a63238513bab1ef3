"""Times an operator and compares it with its float64 reference."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops import reference

# float32 places a sample on a map of 512 pixels to about 3e-5 pixels, and a value can go from nothing to
# its largest within one pixel.
TOLERANCE = 1e-4
BORDER_MARGIN = 2e-4  # pixels: several times that rounding
# On a flat image the position gradients are rounding noise around 0. Their error is measured against at
# least this gradient, which is about a twentieth of the colour range a pixel.
_MIN_POSITION_GRADIENT = 25.0
_TIMED_RUNS = 3


@dataclass(frozen=True)
class Check:
    """Errors are the largest difference from the reference, over the reference's largest magnitude."""

    forward_seconds: float
    value_error: float
    backward_seconds: float | None = None
    gradient_error: float | None = None  # of the worst input
    ambiguous_share: float = 0.0  # of the position gradients, which were not compared

    @property
    def passed(self) -> bool:
        return self.value_error <= TOLERANCE and (self.gradient_error or 0.0) <= TOLERANCE


def near_border(pixels: Tensor) -> Tensor:
    """Where rounding to float32 may carry the float64 coordinates `pixels` across a whole number.

    The derivative of bilinear sampling along an axis jumps there, so either side's gradient is right. A
    coordinate that is exactly whole is so in both precisions, and has the right-hand derivative.
    """
    distance = (pixels - pixels.round()).abs()
    return (distance > 0) & (distance < BORDER_MARGIN)


class Checker:
    """Calls operators by name on one device, and keeps a `Check` of each.

    Only the operators run there. Arguments, results and the reference are on the CPU, so every device meets
    the same numbers, and none of them passes through a GPU's TF32 products.
    """

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self.checks: dict[str, Check] = {}

    def call(
        self, name: str, arguments: Mapping[str, Any], ambiguous: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """Return the operator's output. Gradients are checked for the arguments that require them.

        `ambiguous` maps the name of a positions argument to a mask of the gradients to leave out.
        """
        operator = getattr(driveops, name)
        widened = {key: _widen(value) for key, value in arguments.items()}
        moved = {key: _move(value, self.device) for key, value in arguments.items()}
        forward_seconds = _time(lambda: operator(**moved), self.device)
        output: Tensor = operator(**moved)
        actual = output.detach().cpu()
        expected: Tensor = getattr(reference, name)(**widened)
        value_error = float(_error(actual, expected))
        if not expected.requires_grad:
            self.checks[name] = Check(forward_seconds, value_error)
            return actual

        masks = ambiguous or {}
        upstream = torch.randn(actual.shape, generator=torch.Generator().manual_seed(0))
        backward = partial(_gradients, output, moved, upstream.to(self.device))
        backward_seconds = _time(backward, self.device)
        gradients = backward()
        errors = [
            _error(gradients[key].cpu(), gradient, masks.get(key))
            for key, gradient in _gradients(expected, widened, upstream.double()).items()
        ]
        share = max((int(mask.sum()) / max(mask.numel(), 1) for mask in masks.values()), default=0.0)
        gradient_error = float(torch.stack(errors).max())
        self.checks[name] = Check(forward_seconds, value_error, backward_seconds, gradient_error, share)
        return actual


def _move(argument: Any, device: torch.device) -> Any:
    if isinstance(argument, Tensor):
        return argument.detach().to(device).requires_grad_(argument.requires_grad)
    return argument


def _widen(argument: Any) -> Any:
    if isinstance(argument, Tensor) and argument.is_floating_point():
        return argument.detach().double().requires_grad_(argument.requires_grad)
    return argument


def _gradients(output: Tensor, arguments: Mapping[str, Any], upstream: Tensor) -> dict[str, Tensor]:
    inputs = {key: value for key, value in arguments.items() if getattr(value, "requires_grad", False)}
    gradients = torch.autograd.grad(
        output, list(inputs.values()), upstream, retain_graph=True, materialize_grads=True
    )
    return dict(zip(inputs, gradients, strict=True))


def _error(actual: Tensor, expected: Tensor, ignored: Tensor | None = None) -> Tensor:
    """A scalar; NaN if `actual` holds one. Only position gradients come with `ignored`."""
    actual, expected = actual.detach().double(), expected.detach().double()
    if expected.numel() == 0:
        return expected.new_zeros(())
    difference = (actual - expected).abs()
    largest = expected.abs().max()
    if ignored is not None:
        difference *= ~ignored
        largest = largest.clamp(min=_MIN_POSITION_GRADIENT)
    return difference.max() / (largest if largest > 0 else 1.0)


def _time(work: Callable[[], object], device: torch.device) -> float:
    """The median of a few runs, in seconds, after one to warm up. Each lasts until the device is done."""
    seconds = []
    for _ in range(1 + _TIMED_RUNS):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])
