"""What the benchmark needs to know about one job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from driveops.cli.frames import Camera, project

Function = Callable[..., Any]  # of tensors, to one or a tuple of them
Results = Sequence[Tensor]
Library = dict[str, Callable[[], Function]]  # for each type of device that it serves, what loads the peer


@dataclass(frozen=True)
class Workload:
    description: str
    inputs: tuple[Tensor, ...]  # those that get a gradient have requires_grad
    ours: Function
    composition: Function  # the same job in stock torch
    operations: int  # multiplications and additions of the forward pass
    backward_reads_inputs: bool = False  # for the gradients of positions
    libraries: Mapping[str, Library] = field(default_factory=dict)
    # For each peer whose users keep their data in another form: from our inputs to its, which have the same
    # shapes. This is not timed, and its upstream gradient comes in the strides of its result.
    own_inputs: Mapping[str, Callable[..., Sequence[Tensor]]] = field(default_factory=dict)
    compiles: bool = True  # false if the composition's shapes follow its data, or it takes too much memory
    # Of a peer's difference from our result, relative to its norm. Indices need room for a borderline case.
    tolerance: float = 1e-3
    # For each peer that answers in its own way: from our results and its, what must agree. This is not timed.
    common_ground: Mapping[str, Callable[[Results, Results], tuple[Results, Results]]] = field(
        default_factory=dict
    )
    bytes_read: int | None = None  # by the forward pass, if neither sizes nor gradients show it
    racing_peers: tuple[str, ...] = ()  # right on one thread alone: so checked on one, but timed on all
    features: tuple[int, ...] = (0,)  # the positions of the inputs whose dtype and layout a variant changes
    channel_axis: int = 1  # of those, when their channels come first
    takes_half: bool = False  # whether the composition is right on bfloat16 features as they are
    compares_memory: bool = False  # whether the libraries' scratch is measured too

    def to(self, device: torch.device) -> "Workload":
        """Inputs are drawn on the CPU, so that every device gets the same."""
        inputs = (tensor.detach().to(device).requires_grad_(tensor.requires_grad) for tensor in self.inputs)
        return replace(self, inputs=tuple(inputs))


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


def points_in_views(rig: Sequence[Camera], *leading_sizes: int, num_points: int) -> Tensor:
    """Such points as x, y and view, each from 0 to 1, in the first camera that sees them."""
    uv, _ = project(rig, key_points(*leading_sizes, num_points=num_points))
    camera = ((uv > 0) & (uv < 1)).all(dim=-1).byte().argmax(dim=-1, keepdim=True)
    chosen = uv.take_along_dim(camera[..., None], dim=-2)[..., 0, :]
    return torch.cat([chosen, camera / max(len(rig) - 1, 1)], dim=-1)
