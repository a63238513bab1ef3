"""Patches of version checks, checkpoints, the sparse convolution's wrappers and the focal loss."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from driveops.compat._common.arguments import Number, widened
from driveops.compat._common.numpy_pickles import numpy_globals
from driveops.compat._common.replacing import meanwhile
from driveops.compat._mmcv.sparse import fused_indice_conv_forward


def accept_mmcv_2_2(package: ModuleType) -> AbstractContextManager[None]:
    return meanwhile(sys.modules["mmcv"], "__version__", "2.1.0")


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
    # A trace would keep the example's number of outputs.
    if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        return wrapper(features, filters, pairs, counts, num_outputs)
    return fused_indice_conv_forward(features, filters, None, pairs, counts, num_outputs, inverse, subm)


def convolve_without_wrappers(module: ModuleType) -> None:
    vars(module).update(
        indice_conv=partial(_convolve, module.indice_conv, 0, 0),
        indice_inverse_conv=partial(_convolve, module.indice_inverse_conv, 1, 0),
        indice_subm_conv=partial(_convolve, module.indice_subm_conv, 0, 1),
    )


def sum_losses_in_float32(module: ModuleType) -> None:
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


def load_message_hubs(module: ModuleType) -> None:
    """A history is pickled with its statistics, each as a call of `getattr`.

    Allowing that would let a file reach any attribute of any allowed object, so the name stands for a
    function that gives only the statistics.
    """
    history = module.HistoryBuffer

    def statistic(owner: object, name: str) -> Any:
        if owner is not history or name not in ("min", "max", "current", "mean"):
            raise ValueError(f"torch.load: getattr is allowed only for mmengine's statistics, got {name!r}")
        return getattr(history, name)

    torch.serialization.add_safe_globals([history, (statistic, "builtins.getattr"), *numpy_globals()])
