"""The stand-in for spconv beside the native layers, on the benchmark's encoders.

Usage: python tools/bench_stand_in.py [FRAME]
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import driveops
from driveops.cli.frames import read_frame, street_scene
from driveops_testing.workloads import encoders
from driveops_testing.workloads.sparse import voxels_of
from driveops_testing.workloads.stand_in import spconv_stand_in

_ROUNDS = 15


def _seconds(encode: Callable[..., Tensor], parameters: list[Tensor]) -> float:
    start = time.perf_counter()
    grid = encode(*parameters)
    if grid.requires_grad:
        torch.autograd.grad(grid, parameters, grid)
    return time.perf_counter() - start


def main() -> None:
    sweep = (read_frame(Path(sys.argv[1])) if len(sys.argv) > 1 else street_scene()).points
    for model in encoders.LAYERS:
        inputs, libraries = voxels_of(model, sweep), (driveops.sparse, spconv_stand_in())
        pair = [partial(encoders.in_library(model, library), *inputs) for library in libraries]
        for name, trains in ("forward", False), ("both passes", True):
            parameters = [each.requires_grad_(trains) for each in encoders.draw_parameters(model)]
            rounds = [[_seconds(encode, parameters) for encode in pair] for _ in range(_ROUNDS)]
            native, stand_in = map(statistics.median, zip(*rounds, strict=True))
            times = f"native {native * 1e3:6.1f} ms, stand-in {stand_in * 1e3:6.1f} ms"
            print(f"{model:<12}{name:<12}{times}: {stand_in / native:.2f}x")


if __name__ == "__main__":
    main()
