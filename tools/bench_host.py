"""The host's time for a call, on inputs so small that the kernels take next to none, beside torch's own.

On a GPU that time decides for kernels of 20 to 100 us. The rows through mmcv's names need mmcv-lite.
"""

import importlib
import importlib.util
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import driveops
from driveops import compat

_ROUNDS, _CALLS = 150, 40

Call = Callable[[], object]


def _both(forward: Callable[[], Tensor], *variables: Tensor) -> Call:
    upstream = torch.ones_like(forward())
    return lambda: torch.autograd.grad(forward(), variables, upstream)


def _sparse_rows(name: str, library: Any, key: str | None = None) -> Iterator[tuple[str, Call, Call]]:
    """A submanifold layer in the middle of a stage, whose rules an earlier layer has built."""
    coords = torch.tensor([[0, 1, 1, 1], [0, 1, 1, 2], [0, 2, 1, 1], [0, 3, 3, 3]], dtype=torch.int32)
    layer, linear = library.SubMConv3d(4, 4, 3, bias=False, indice_key=key), nn.Linear(4, 4)
    voxels = layer(library.SparseConvTensor(torch.randn(4, 4), coords, [4, 4, 4], 1))
    rows = voxels.features = torch.randn(4, 4, requires_grad=True)
    yield f"{name}SubMConv3d, forward", lambda: layer(voxels), lambda: linear(rows)
    yield (
        f"{name}SubMConv3d, both",
        _both(lambda: layer(voxels).features, rows, layer.weight),
        _both(lambda: linear(rows), rows, *linear.parameters()),
    )


def _roi_row(name: str, roi_align_rotated: Callable[..., Tensor]) -> tuple[str, Call, Call]:
    image, grid = torch.randn(1, 4, 8, 8, requires_grad=True), torch.rand(1, 2, 2, 2)
    rois = torch.tensor([[0, 4, 4, 3, 2, 0.3]])
    return (
        f"{name}roi_align_rotated, both",
        _both(lambda: roi_align_rotated(image, rois, 2, 1.0, 2, True, False), image),
        _both(lambda: F.grid_sample(image, grid, align_corners=False), image),
    )


class _Idle(torch.autograd.Function):
    """The minimum cost of both passes outside torch: its stable ABI has no autograd in C++."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, *others: object) -> Tensor:
        ctx.shape = image.shape
        return image.new_empty(1, 4, 2, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient.new_empty(ctx.shape), *(None,) * 6


def _min_seconds(*calls: Call) -> list[float]:
    """Of short rounds, taken in turn: other work on the machine only ever adds time."""

    def seconds(call: Call) -> float:
        start = time.perf_counter()
        for _ in range(_CALLS):
            call()
        return (time.perf_counter() - start) / _CALLS

    rounds = [[seconds(call) for call in calls] for _ in range(_ROUNDS)]
    return [min(column) for column in zip(*rounds, strict=True)]


def main() -> None:
    torch.set_num_threads(1)
    rows = [*_sparse_rows("", driveops.sparse), _roi_row("", driveops.roi_align_rotated)]
    rows.append(("an idle autograd.Function, both", *_roi_row("", _Idle.apply)[1:]))
    if importlib.util.find_spec("mmcv"):
        compat.install()
        ops = importlib.import_module("mmcv.ops")
        rows += [
            *_sparse_rows("mmcv's ", ops),
            *_sparse_rows("mmcv's keyed ", ops, "stage"),
            _roi_row("mmcv's ", ops.roi_align_rotated),
        ]
    for mode, chosen in (torch.no_grad, "forward"), (torch.enable_grad, "both"):
        for name, ours, stock in rows:
            if name.endswith(chosen):
                with mode():
                    own, peer = _min_seconds(ours, stock)
                print(f"{name:<34}{own * 1e6:>7.1f} us, torch {peer * 1e6:>5.1f} us: {own / peer:.1f}x")


if __name__ == "__main__":
    main()
