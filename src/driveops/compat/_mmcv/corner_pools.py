"""The corner pools of mmcv 1.4's `_ext`: cumulative maxima over `[B, C, H, W]`, towards the side in the name.

They are `torch.cummax`, and the gradient of equal maxima goes where that sends it.
"""

from functools import partial

import torch
from torch import Tensor

__all__ = [
    "bottom_pool_backward",
    "bottom_pool_forward",
    "left_pool_backward",
    "left_pool_forward",
    "right_pool_backward",
    "right_pool_forward",
    "top_pool_backward",
    "top_pool_forward",
]


def _forward(input: Tensor, *, axis: int, flips: tuple[int, ...]) -> Tensor:
    return input.flip(flips).cummax(axis).values.flip(flips)


def _backward(input: Tensor, grad_output: Tensor, *, axis: int, flips: tuple[int, ...]) -> Tensor:
    argmax = input.flip(flips).cummax(axis).indices
    return torch.zeros_like(grad_output).scatter_add_(axis, argmax, grad_output.flip(flips)).flip(flips)


top_pool_forward, top_pool_backward = (partial(step, axis=2, flips=(2,)) for step in (_forward, _backward))
bottom_pool_forward, bottom_pool_backward = (
    partial(step, axis=2, flips=()) for step in (_forward, _backward)
)
left_pool_forward, left_pool_backward = (partial(step, axis=3, flips=(3,)) for step in (_forward, _backward))
right_pool_forward, right_pool_backward = (partial(step, axis=3, flips=()) for step in (_forward, _backward))
