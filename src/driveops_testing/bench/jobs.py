"""Builds the workload that an operator's record describes."""

from collections.abc import Callable, Sequence
from types import ModuleType

import torch
from torch import Tensor

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import tensor_names, with_gradients
from driveops_testing.op_db import OPERATORS
from driveops_testing.opinfo import OpInfo, RigBenchmark, SampleBenchmark, Sizes
from driveops_testing.workloads.variants import with_features_as
from driveops_testing.workloads.workload import Function, Workload

_POINTS_OF_A_SMALL_SWEEP = 128


def variants_of(operator: str) -> tuple[str, ...]:
    """The model's own comes first."""
    return *OPERATORS[operator].benchmark.variants, "one-thread"


def build_workload(
    operator: str, variant: str, rig: Sequence[Camera], sweep: Callable[[], Tensor]
) -> Workload:
    torch.manual_seed(0)
    op = OPERATORS[operator]
    benchmark = op.benchmark
    if variant == "one-thread":
        variant = benchmark.variants[0]
    if isinstance(benchmark, SampleBenchmark):
        return sample_workload(op, {} if variant == "small" else op.large_sizes | benchmark.sizes)
    if isinstance(benchmark, RigBenchmark):
        return with_features_as(variant, benchmark.build(variant, rig))
    points = sweep()
    if variant == "small":
        points, variant = (
            points[torch.randperm(len(points))[:_POINTS_OF_A_SMALL_SWEEP]],
            benchmark.variants[0],
        )
    return with_features_as(variant, benchmark.build(variant, points))


def sample_workload(op: OpInfo, sizes: Sizes) -> Workload:
    """The sample inputs, with the reference as the peer. Its floor counts bytes alone."""
    arguments = with_gradients(op.arguments(**sizes), op.variables)
    names = tensor_names(arguments)

    def bound(module: ModuleType) -> Function:
        def call(*tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
            results = op.all_results(module, **arguments | dict(zip(names, tensors, strict=True)))
            return results[0] if op.variables else results

        return call

    return Workload(
        ", ".join(f"{axis} {size:,}" for axis, size in (op.sizes | sizes).items()),
        tuple(arguments[name] for name in names),
        bound(driveops),
        bound(driveops.reference),
        operations=0,
        backward_reads_inputs=not op.supports_gradgrad,
        compiles=False,  # a reference's shapes may follow its data
    )
