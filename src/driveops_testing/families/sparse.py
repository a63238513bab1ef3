"""What the sparse operators share: sites, and rulebooks between them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops_testing.arguments import Arguments, with_int32_indices
from driveops_testing.extremes import with_outlier
from driveops_testing.opinfo import CheckCase, Extremes, Growth, OpInfo


def draw_sites(count: int, *sizes: int) -> Tensor:
    """Distinct, in no order."""
    cells = torch.randperm(torch.Size(sizes).numel())[:count]
    return (
        torch.stack(torch.unravel_index(cells, sizes), dim=1) if count else torch.zeros(0, len(sizes)).long()
    )


def draw_rules(taps: int, outputs: int, inputs: int) -> Tensor:
    """Up to two thirds name a row, and no tap names one twice."""
    rows = torch.rand(taps, max(inputs, outputs) * 3 // 2 + 1).argsort()[:, :outputs]
    return rows.where(rows < inputs, -1 - rows % 2)


def site_grid(sites: int, batch: int, depth: int, height: int, width: int) -> Arguments:
    shape = depth, height, width
    return {
        "coords": draw_sites(min(sites, batch * depth * height * width), batch, *shape),
        "spatial_shape": shape,
        "batch_size": batch,
        "kernel_size": (3, 1, 3),
    }


def padded_site_grid(**sizes: int) -> Arguments:
    """Padding stands in place of every third site."""
    arguments = site_grid(**sizes)
    arguments["coords"][1::3] = -1
    return arguments | {"padded": True}


def rules_op(name: str, settings: Arguments, **fields: Any) -> OpInfo:
    """An operator that builds a rulebook from sites."""
    return OpInfo(
        name,
        lambda **sizes: site_grid(**sizes) | settings,
        sizes={"sites": 70, "batch": 2, "depth": 4, "height": 5, "width": 6},
        large_sizes={"sites": 3000, "depth": 9, "height": 20, "width": 31},
        exact=True,
        tenfold=Growth.SPARSE_LAYERS,
        **fields,
    )


def site_cases(**options: Any) -> list[CheckCase]:
    return [
        CheckCase(
            {"sites": 150, "depth": 5, "height": 6, "width": 7},
            {"kernel_size": 3} | options,
            edit=with_int32_indices,
        ),
        CheckCase(
            {"sites": 40, "batch": 3, "depth": 1, "height": 4, "width": 9},
            {"kernel_size": (3, 2), "dilation": (1, 2)} | options,
            edit=_in_a_huge_plane,
        ),
        CheckCase({"sites": 12, "batch": 3}, {"kernel_size": (2, 1, 2, 3)} | options, edit=_on_four_axes),
    ]


def _on_four_axes(arguments: Arguments) -> Arguments:
    """The batch becomes the first axis of one sample."""
    shape = arguments["batch_size"], *arguments["spatial_shape"]
    coords = torch.cat([arguments["coords"][:, :1].clamp(max=0), arguments["coords"]], dim=1)
    return arguments | {"coords": coords, "spatial_shape": shape, "batch_size": 1}


def _in_a_huge_plane(arguments: Arguments) -> Arguments:
    """Keys then have more than 32 bits."""
    coords = arguments["coords"][:, [0, 2, 3]]
    moved = coords + torch.tensor([0, 2**20, 2**19]) * (coords >= 0)
    return arguments | {"coords": moved, "spatial_shape": (2**21, 2**20)}


def _quarter_full_grid(n: int) -> Arguments:
    return site_grid(n * n, 1, 4, n, n) | {"kernel_size": 3}


def site_extremes(n: int, own: dict[str, Any], **settings: Any) -> Extremes:
    usual = with_int32_indices(_quarter_full_grid(n)) | settings
    line = F.pad(torch.arange(n * n, dtype=torch.int32)[:, None], (3, 0))
    huge: Arguments = {"spatial_shape": (2**15,) * 3}
    common: dict[str, Arguments] = {
        "one outlier": huge | {"coords": with_outlier(usual["coords"], slice(1, 4), 2**15 - 1)},
        "a line": {"coords": line, "spatial_shape": (4, 4, n * n)},
        "a sample for each site": {"coords": line.flip(1), "batch_size": n * n},
        "a kernel of 1": {"kernel_size": 1},
        "a wide dilation": huge | {"dilation": 1000},
    }
    return Extremes(usual, common | own)


def rulebook_extremes(
    n: int, others: Arguments, own: dict[str, Any], variables: tuple[str, ...] = ()
) -> Extremes:
    """With the rulebook of a 3x3x3 submanifold on n * n sites."""
    rules = driveops.submanifold_rules(**_quarter_full_grid(n))
    full = torch.stack([torch.randperm(n * n) for _ in range(27)]).int()
    common = {"no pairs": {"rules": torch.full_like(rules, -1)}, "all pairs": {"rules": full}}
    return Extremes(others | {"rules": rules}, common | own, variables)


def pool_op(name: str, sample_inputs: Callable[..., Arguments], **fields: Any) -> OpInfo:
    """An operator that reduces features through a rulebook."""

    def extremes(n: int) -> Extremes:
        narrow = {"1 channel": {"features": torch.randn(n * n, 1)}}
        return rulebook_extremes(n, {"features": torch.randn(n * n, 16)}, narrow, ("features",))

    return OpInfo(
        name,
        sample_inputs,
        sizes={"inputs": 30, "outputs": 21, "taps": 4, "channels": 5},
        large_sizes={"inputs": 2900, "outputs": 1100, "channels": 24},
        variables=("features",),
        check_cases=[
            CheckCase({"inputs": 40, "outputs": 30, "channels": count}, edit=with_int32_indices)
            for count in (3, 20)
        ],
        extremes_func=extremes,
        tenfold=Growth.SPARSE_LAYERS,
        **fields,
    )
