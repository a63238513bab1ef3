"""What the benchmark needs to know about one job."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Tensor]

# A real model's sizes; the same with the main input's channels innermost; with boxes that overlap many
# others; about 100 us of the peer's time.
VARIANTS = ("model", "channels-last", "crowded", "small")


@dataclass(frozen=True)
class Workload:
    description: str
    inputs: tuple[Tensor, ...]  # those that get a gradient have requires_grad
    ours: Function
    composition: Function  # the same job in stock torch
    operations: int  # multiplications and additions of the forward pass
    backward_reads_inputs: bool = False  # for the gradients of positions
    libraries: Mapping[str, Function | None] = field(default_factory=dict)  # None where not installed
    compiles: bool = True  # false if the composition's shapes follow its data
    # Of a peer's difference from our result, relative to its norm. Indices need room for a borderline case.
    tolerance: float = 1e-3

    def to(self, device: torch.device) -> "Workload":
        """Inputs are drawn on the CPU, so that every device gets the same."""
        inputs = (tensor.detach().to(device).requires_grad_(tensor.requires_grad) for tensor in self.inputs)
        return replace(self, inputs=tuple(inputs))


def from_mmcv(name: str, adapt: Callable[[Any], Function] = lambda function: function) -> Function | None:
    try:
        return adapt(getattr(importlib.import_module("mmcv.ops"), name))
    except ImportError:
        return None


def random_features(*sizes: int, channels_last: bool = False) -> Tensor:
    """Normal values that need a gradient. Axis 1 holds the channels."""
    if not channels_last:
        return torch.randn(sizes).requires_grad_()
    return torch.randn(sizes[0], *sizes[2:], sizes[1]).movedim(-1, 1).requires_grad_()


def key_points(*leading_sizes: int, num_points: int) -> Tensor:
    """Points `[..., num_points, 3]` of car-sized boxes that stand on the road within 50 m, in metres."""
    centres = (torch.rand(*leading_sizes, 1, 3) - 0.5) * torch.tensor([100.0, 100.0, 2.0])
    offsets = (torch.rand(*leading_sizes, num_points, 3) - 0.5) * torch.tensor([4.5, 4.5, 1.6])
    return centres + offsets - torch.tensor([0.0, 0.0, 1.0])
