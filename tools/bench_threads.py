"""Times each of the benchmark's model workloads on one thread and on all, in turns, and prints the gain."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from driveops.cli.frames import read_frame, read_rig, street_rig, street_scene
from driveops_testing.bench.jobs import build_workload, variants_of
from driveops_testing.bench.measure import on_one_thread
from driveops_testing.bench.meters import CpuMeter
from driveops_testing.op_db import OPERATORS
from driveops_testing.workloads.workload import Workload

ROUNDS = 5


class BriefMeter(CpuMeter):
    _SECONDS_PER_TURN = 0.1  # so that both turns of a round meet the same load


def gain(call: Callable[[], object]) -> float:
    """The median over the rounds of the ratio of their best calls."""
    turn = partial(BriefMeter().turn, call)
    call()
    return sorted(min(on_one_thread()(turn)()) / min(turn()) for _ in range(ROUNDS))[ROUNDS // 2]


def passes(workload: Workload) -> list[Callable[[], object]]:
    forward = partial(workload.ours, *(tensor.detach() for tensor in workload.inputs))
    if not (variables := [tensor for tensor in workload.inputs if tensor.requires_grad]):
        return [forward]
    upstream = torch.randn_like(forward(), memory_format=torch.contiguous_format)
    return [forward, lambda: torch.autograd.grad(workload.ours(*workload.inputs), variables, upstream)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", default=list(OPERATORS))
    parser.add_argument("--frame", type=Path, metavar="DIR", help="use this frame's sensors, not the demo's")
    options = parser.parse_args()
    rig = street_rig() if options.frame is None else read_rig(options.frame)
    points = (street_scene() if options.frame is None else read_frame(options.frame)).points
    source = torch.rand(2**26)
    print(f"a plain copy: {gain(partial(torch.empty_like(source).copy_, source)):.1f}x")
    for name in options.operators:
        workload = build_workload(name, variants_of(name)[0], rig, points.contiguous)
        print(f"{name}: {', '.join(f'{gain(call):.1f}x' for call in passes(workload))}", flush=True)


if __name__ == "__main__":
    main()
