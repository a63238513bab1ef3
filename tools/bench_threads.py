"""Prints a Markdown table of how each of the benchmark's model workloads scales with threads.

The gain from one thread to all of this machine's is measured. The other columns are a model: the call is cut
for that many threads, and its tasks are timed one after another. The serial share is the time outside tasks
and in phases with one worker. It includes Python, and torch's own operators although torch may run those in
parallel. A bound is the time on one thread over the serial time plus each phase's makespan. It ignores memory
bandwidth and the cost of waking threads, so a real machine gains less.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from driveops.cli.frames import read_frame, read_rig, street_rig, street_scene
from driveops_testing.bench.jobs import build_workload, variants_of
from driveops_testing.bench.measure import on_one_thread
from driveops_testing.bench.meters import CpuMeter
from driveops_testing.bench.phases import Phase, phases_of
from driveops_testing.op_db import OPERATORS
from driveops_testing.workloads.variants import OF_MODELS
from driveops_testing.workloads.workload import Workload

ROUNDS = 5
THREADS = 16, 64


class BriefMeter(CpuMeter):
    _SECONDS_PER_TURN = 0.1  # so that both turns of a round meet the same load


def gain(call: Callable[[], object]) -> float:
    """The median over the rounds of the ratio of their best calls."""
    turn = partial(BriefMeter().turn, call)
    call()
    return sorted(min(on_one_thread()(turn)()) / min(turn()) for _ in range(ROUNDS))[ROUNDS // 2]


def passes(workload: Workload) -> dict[str, Callable[[], object]]:
    forward = partial(workload.ours, *(tensor.detach() for tensor in workload.inputs))
    if not (variables := [tensor for tensor in workload.inputs if tensor.requires_grad]):
        return {"forward": forward}
    upstream = torch.randn_like(forward(), memory_format=torch.contiguous_format)
    return {
        "forward": forward,
        "both": lambda: torch.autograd.grad(workload.ours(*workload.inputs), variables, upstream),
    }


def total(phases: list[Phase]) -> float:
    return sum(phase.before + sum(phase.tasks) for phase in phases)


def describe(phase: Phase) -> str:
    serial = f"    {1e3 * phase.before:8.3f} ms outside tasks"
    if not phase.tasks:
        return serial
    return (
        f"{serial}, then {len(phase.tasks):5} tasks on {phase.workers:2} workers: sum "
        f"{1e3 * sum(phase.tasks):8.3f}, longest {1e3 * max(phase.tasks):7.3f}, "
        f"makespan {1e3 * phase.makespan():7.3f}"
    )


def report(label: str, call: Callable[[], object], options: argparse.Namespace) -> None:
    with on_one_thread():
        alone = total(phases_of(call, 1))
        cuts = [phases_of(call, threads) for threads in THREADS]
    serial = sum(phase.serial() for phase in cuts[-1]) / total(cuts[-1])
    bounds = (alone / sum(phase.before + phase.makespan() for phase in phases) for phases in cuts)
    cells = label, f"{1e3 * alone:.2f}", "" if options.no_gain else f"{gain(call):.2f}x", f"{serial:.1%}"
    print("|", " | ".join([*cells, *(f"{bound:.1f}x" for bound in bounds)]), "|", flush=True)
    if options.phases:
        print(*map(describe, cuts[-1]), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", default=list(OPERATORS))
    parser.add_argument("--frame", type=Path, metavar="DIR", help="use this frame's sensors, not the demo's")
    parser.add_argument("--phases", action="store_true", help=f"list each phase for {THREADS[-1]} threads")
    parser.add_argument("--no-gain", action="store_true", help="print only the model, which is quicker")
    options = parser.parse_args()
    rig = street_rig() if options.frame is None else read_rig(options.frame)
    points = (street_scene() if options.frame is None else read_frame(options.frame)).points
    if not options.no_gain:
        source = torch.rand(2**26)
        print(f"A plain copy gains {gain(partial(torch.empty_like(source).copy_, source)):.2f}x.")
    print("The bounds ignore memory bandwidth. Python and torch's own operators count as serial.\n")
    columns = ["Workload", "Pass", "1 thread, ms", f"Gain on {torch.get_num_threads()}", "Serial share"]
    columns += [f"Bound on {threads}" for threads in THREADS]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name in options.operators:
        variants = [variant for variant in variants_of(name) if variant in OF_MODELS]
        for variant in variants:
            label = f"`{name}`, {variant}" if len(variants) > 1 else f"`{name}`"
            for which, call in passes(build_workload(name, variant, rig, points.contiguous)).items():
                report(f"{label} | {which}", call, options)


if __name__ == "__main__":
    main()
