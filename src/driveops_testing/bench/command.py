"""The options of `driveops bench`, and its loop over the workloads."""

import argparse
import contextlib
import itertools
import json
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

from driveops.cli.devices import DEVICE_TYPES, require_gpu
from driveops.cli.frames import read_frame, read_rig, street_rig, street_scene
from driveops.cli.precision import matmul_precision
from driveops_testing.bench.floor import measure_ceilings
from driveops_testing.bench.jobs import build_workload, variants_of
from driveops_testing.bench.measure import measure, on_one_thread
from driveops_testing.bench.meters import CpuMeter, GpuMeter
from driveops_testing.bench.report import Result, as_json, as_table
from driveops_testing.op_db import OPERATORS
from driveops_testing.workloads.libraries import load, reason
from driveops_testing.workloads.variants import OF_MODELS, VARIANTS
from driveops_testing.workloads.workload import Function, Workload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", help=f"default: {', '.join(OPERATORS)}")
    parser.add_argument("--device", choices=DEVICE_TYPES, default="cpu", help="default: cpu")
    variants = parser.add_mutually_exclusive_group()
    variants.add_argument(
        "--variant", action="append", choices=VARIANTS, help="may be repeated; default: the models' own"
    )
    variants.add_argument("--wide", action="store_true", help="all variants: other batches, layouts and more")
    parser.add_argument("--frame", type=Path, metavar="DIR", help="use this frame's sensors, not the demo's")
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="turns for each contender (5)")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out of the peers")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")


@matmul_precision("ieee")
def run(options: argparse.Namespace) -> int:
    _check(options)
    rig = street_rig() if options.frame is None else read_rig(options.frame)
    sweep = cache(partial(_sweep, options.frame))
    _progress("measuring the memory's bandwidth and the processor's peak")
    meter = GpuMeter() if options.device == "cuda" else CpuMeter()
    ceilings = measure_ceilings(meter)
    compiles = not options.no_compile and _can_compile(meter.device)
    results = []
    one_core = cache(lambda: measure_ceilings(meter))
    for operator, variant in _jobs(options):
        with on_one_thread() if variant == "one-thread" else contextlib.nullcontext():
            workload = build_workload(operator, variant, rig, sweep).to(meter.device)
            _progress(f"{operator}, {variant}: {workload.description}")
            libraries, absent = load(workload.libraries, options.device)
            peers = _peers(workload, compiled=compiles) | libraries
            limits = one_core() if variant == "one-thread" else ceilings
            rows = measure(workload, peers, meter, limits, options.rounds)
        rows = [replace(row, peers_left_out=absent | row.peers_left_out) for row in rows]
        for name, why in dict.fromkeys(each for row in rows for each in row.peers_left_out.items()):
            _progress(f"  {name} is left out: {why}")
        results += [Result(operator, variant, workload.description, row) for row in rows]
        del workload, libraries, peers  # frees its tensors before the next are made
        if options.json:  # each time, so that a run that is stopped leaves what it had
            options.json.write_text(json.dumps(as_json(results, options.device, ceilings), indent=2) + "\n")
    print(as_table(results, ceilings))
    return 0


def _jobs(options: argparse.Namespace) -> list[tuple[str, str]]:
    variants = VARIANTS if options.wide else options.variant or OF_MODELS
    pairs = itertools.product(options.operators or OPERATORS, variants)
    return [(operator, variant) for operator, variant in pairs if variant in variants_of(operator)]


def _check(options: argparse.Namespace) -> None:
    """Refuses at once what would otherwise fail after minutes of work."""
    if options.device == "cuda":
        require_gpu(GpuMeter.device)
    if unknown := [name for name in options.operators if name not in OPERATORS]:
        raise ValueError(f"OPERATOR must be one of {', '.join(OPERATORS)}, got {unknown[0]}")
    if not _jobs(options):
        operator = options.operators[0]
        known = ", ".join(variants_of(operator))
        raise ValueError(f"--variant must be one that {operator} has ({known}), got {options.variant[0]}")
    if options.rounds < 1:
        raise ValueError(f"--rounds must be at least 1, got {options.rounds}")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        raise ValueError(f"--json must be a file in a folder that exists, got {options.json}")


def _sweep(frame: Path | None) -> Tensor:
    """The demo's LiDAR gives twice as many points as that of nuScenes, for which the workloads are made."""
    return (street_scene().points[::2] if frame is None else read_frame(frame).points).contiguous()


def _can_compile(device: torch.device) -> bool:
    """It takes a C++ compiler, or Triton for a GPU, which a machine that runs a wheel may lack."""
    try:
        torch.compile(lambda values: values + 1)(torch.zeros(2, device=device))
    except RuntimeError as error:
        _progress(f"torch.compile is left out: {reason(error)}")
        return False
    return True


def _peers(workload: Workload, compiled: bool) -> dict[str, Function]:
    peers = {"torch": workload.composition}
    if compiled and workload.compiles:
        torch.compiler.reset()  # or a second variant would be compiled for dynamic shapes
        # torch 2.10 builds the number of threads into its kernels, but caches them by it only if told.
        threads = torch.get_num_threads()
        peers["torch.compile"] = torch.compile(workload.composition, options={"cpp.threads": threads})
    return peers


def _progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
