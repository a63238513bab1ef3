"""Each wraps the import of a module, and the first line of its docstring goes into the report."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from driveops._torch_internals import is_tracing
from driveops.compat._common.arguments import Number, widened
from driveops.compat._mmcv.sparse import fused_indice_conv_forward


@contextmanager
def accept_mmcv_2_2(package: ModuleType) -> Iterator[None]:
    """Sees mmcv 2.2 as 2.1 while it checks its version."""
    names = vars(importlib.import_module("mmcv"))
    version = names["__version__"]
    if version.startswith("2.2."):
        names["__version__"] = "2.1.0"
    try:
        yield
    finally:
        names["__version__"] = version


def _convolve(
    wrapper: Callable[..., Tensor],
    inverse: int,
    subm: int,
    features: Tensor,
    filters: Tensor,
    pairs: Tensor,
    counts: Tensor,
    num_outputs: Number,
) -> Tensor:
    if is_tracing():  # which would keep the example's number of outputs
        return wrapper(features, filters, pairs, counts, num_outputs)
    return fused_indice_conv_forward(features, filters, None, pairs, counts, num_outputs, inverse, subm)


@contextmanager
def convolve_without_wrappers(module: ModuleType) -> Iterator[None]:
    """Calls the sparse convolution directly, which leaves out the gradients that are not needed."""
    yield
    vars(module).update(
        indice_conv=partial(_convolve, module.indice_conv, 0, 0),
        indice_inverse_conv=partial(_convolve, module.indice_inverse_conv, 1, 0),
        indice_subm_conv=partial(_convolve, module.indice_subm_conv, 0, 1),
    )


@contextmanager
def sum_losses_in_float32(module: ModuleType) -> Iterator[None]:
    """The sigmoid loss of half logits is summed and scaled in float32, where it does not overflow."""
    yield
    original = module.SigmoidFocalLossFunction.forward

    def forward(
        ctx: Any,
        input: Tensor,
        target: Tensor,
        gamma: float = 2.0,
        alpha: float = 0.25,
        weight: Tensor | None = None,
        reduction: str = "mean",
    ) -> Any:
        logits = widened("sigmoid_focal_loss", "input", input)
        if reduction == "mean" and len(logits) == 0:  # a rank without rows is not to give NaN
            reduction = "sum"
        return original(ctx, logits, target, gamma, alpha, weight, reduction).to(input.dtype)

    module.SigmoidFocalLossFunction.forward = staticmethod(forward)


@contextmanager
def load_message_hubs(module: ModuleType) -> Iterator[None]:
    """torch.load allows its histories, and NumPy's arrays of numbers.

    A history is pickled with its statistics, each as a call of `getattr`. Allowing that would let a file
    reach any attribute of any allowed object, so the name stands for a function that gives only those.
    """
    yield
    history, numpy = module.HistoryBuffer, sys.modules["numpy"]

    def statistic(owner: object, name: str) -> Any:
        if owner is not history or name not in ("min", "max", "current", "mean"):
            raise ValueError(f"torch.load: getattr is allowed only for mmengine's statistics, got {name!r}")
        return getattr(history, name)

    array, scalar = numpy.zeros(0).__reduce__()[0], numpy.float64(0).__reduce__()[0]
    allowed: list[Any] = [history, (statistic, "builtins.getattr"), numpy.ndarray, numpy.dtype]
    allowed += [type(numpy.dtype(code)) for code in "?bBhHiIlLqQefdU"]
    for core in "numpy.core", "numpy._core":  # before NumPy 2, and since
        allowed += [(array, f"{core}.multiarray._reconstruct"), (scalar, f"{core}.multiarray.scalar")]
    torch.serialization.add_safe_globals(allowed)
