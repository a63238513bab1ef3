"""Measures one workload: a row for the forward pass, and one for both passes if it has gradients."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from driveops.cli.bench.floor import Ceilings, least_bytes
from driveops.cli.bench.meters import Meter
from driveops.cli.bench.timing import median_seconds
from driveops.cli.bench.workload import Function, Workload
from driveops.cli.devices import deterministic_mode

# Of the difference from our result, relative to its norm. A peer that differs by more does another job.
_TOLERANCE = 1e-3
_OURS, _OURS_IN_ORDER = "driveops", "driveops in deterministic mode"


@dataclass(frozen=True)
class Measurement:
    passes: str  # "forward", or "both" for forward plus backward
    seconds: float
    deterministic_seconds: float | None  # on a GPU
    peer_seconds: dict[str, float]
    floor_seconds: float
    scratch_bytes: int
    data_bytes: int  # inputs plus outputs


def measure(
    workload: Workload, peers: Mapping[str, Function], meter: Meter, ceilings: Ceilings, rounds: int
) -> list[Measurement]:
    constants = [tensor.detach() for tensor in workload.inputs]
    variables = [tensor for tensor in workload.inputs if tensor.requires_grad]
    upstream = torch.randn(workload.ours(*constants).shape, device=meter.device)

    def forward(function: Function) -> Sequence[Tensor]:
        return (function(*constants),)

    def both(function: Function) -> Sequence[Tensor]:
        output = function(*workload.inputs)
        return output, *torch.autograd.grad(output, variables, upstream)

    def row(
        passes: str, run: Callable[[Function], Sequence[Tensor]], num_bytes: int, operations: int
    ) -> Measurement:
        calls = {name: partial(run, function) for name, function in {_OURS: workload.ours, **peers}.items()}
        if meter.has_deterministic_mode:
            calls[_OURS_IN_ORDER] = partial(
                deterministic_mode(True, fill_new_tensors=False)(run), workload.ours
            )
        data_bytes = _warm_up_and_compare(calls) + sum(tensor.nbytes for tensor in constants)
        seconds = median_seconds(calls, meter, rounds)
        floor = ceilings.floor_seconds(num_bytes, operations)
        ours, in_order = seconds.pop(_OURS), seconds.pop(_OURS_IN_ORDER, None)
        return Measurement(
            passes, ours, in_order, seconds, floor, meter.scratch_bytes(calls[_OURS]), data_bytes
        )

    output, *gradients = (both if variables else forward)(workload.ours)
    forward_bytes, both_bytes = least_bytes(workload, output, gradients)
    del output, gradients
    rows = [row("forward", forward, forward_bytes, workload.operations)]
    if variables:
        rows.append(row("both", both, both_bytes, workload.operations * (2 + workload.backward_reads_inputs)))
    return rows


def _warm_up_and_compare(calls: Mapping[str, Callable[[], Sequence[Tensor]]]) -> int:
    """Returns the bytes of our results. Of the gradients it compares only the first, that of the features:
    those of positions jump at pixel borders, where two right answers may differ."""
    ours = calls[_OURS]()
    for name, call in calls.items():
        for expected, actual in zip(ours[:2], call()[:2], strict=True):
            difference = float(torch.dist(actual.detach().float(), expected.detach().float()))
            if not difference <= _TOLERANCE * float(expected.detach().float().norm()):
                raise ValueError(f"{name} and driveops disagree, by a norm of {difference:.3g}")
    return sum(result.nbytes for result in ours)
