from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops.cli.check.cases._draw import Arguments, Cases


def _sites(count: int, *sizes: int) -> Tensor:
    return torch.ones(sizes).nonzero()[torch.randperm(torch.Size(sizes).numel())[:count]]


def _submanifold_rules() -> Iterator[Arguments]:
    yield {
        "coords": _sites(150, 2, 5, 6, 7).int(),
        "spatial_shape": (5, 6, 7),
        "batch_size": 2,
        "kernel_size": 3,
    }
    # Keys of more than 32 bits.
    far = {"coords": _sites(40, 3, 4, 9) + torch.tensor([0, 2**20, 2**19]), "spatial_shape": (2**21, 2**20)}
    yield far | {"batch_size": 3, "kernel_size": (3, 2), "dilation": (1, 2)}


def _strided_rules() -> Iterator[Arguments]:
    for arguments in _submanifold_rules():
        yield arguments | {"stride": 2, "padding": 1}
        coords = F.pad(arguments["coords"], (0, 0, 2, 3), value=-1)
        yield arguments | {"coords": coords, "stride": 2, "padding": 1, "padded": True, "capacity": 200}


def _rules(num_taps: int, num_outputs: int, num_inputs: int) -> Tensor:
    """About half name a row."""
    rows = torch.rand(num_taps, 2 * max(num_inputs, num_outputs)).argsort()[:, :num_outputs]
    return rows.where(rows < num_inputs, -1)


def _inverse_rules() -> Iterator[Arguments]:
    yield {"rules": _rules(5, 70, 90), "num_inputs": 90}


def _sparse_max_pool() -> Iterator[Arguments]:
    for num_channels in 3, 20:
        features = torch.randint(-8, 9, (40, num_channels)) / 4  # with ties
        yield {"features": features.requires_grad_(), "rules": _rules(4, 30, 40).int()}


def _sparse_conv() -> Iterator[Arguments]:
    # The last is wide enough for shared memory on CUDA.
    for inputs, outputs, dtype in (
        (5, 11, torch.float32),
        (24, 40, torch.float16),
        (8, 20, torch.float16),
        (72, 128, torch.float16),
    ):
        yield {
            "features": torch.randn(37, inputs).requires_grad_(),
            "weight": torch.randn(outputs, 2, inputs).to(dtype).requires_grad_(),
            "rules": _rules(2, 45, 37),
            "bias": torch.randn(outputs).requires_grad_(),
        }


CASES: Cases = {
    "submanifold_rules": _submanifold_rules,
    "strided_rules": _strided_rules,
    "inverse_rules": _inverse_rules,
    "sparse_conv": _sparse_conv,
    "sparse_max_pool": _sparse_max_pool,
}
