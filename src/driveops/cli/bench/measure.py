"""Measures one workload: a row for the forward pass, and one for both passes if it has gradients."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from driveops.cli.bench.floor import Ceilings, least_bytes
from driveops.cli.bench.meters import Meter
from driveops.cli.bench.timing import median_seconds, warm_up
from driveops.cli.bench.workload import Function, Workload
from driveops.cli.devices import deterministic_mode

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
        results, seconds = warm_up(calls)
        _compare(results, workload.tolerance)
        data_bytes = sum(tensor.nbytes for tensor in (*results[_OURS], *constants))
        del results
        seconds |= median_seconds(
            {name: call for name, call in calls.items() if name not in seconds}, meter, rounds
        )
        seconds = {name: seconds[name] for name in calls}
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


def _compare(results: Mapping[str, Sequence[Tensor]], tolerance: float) -> None:
    """Of the gradients it compares only the first, that of the features: those of positions jump at pixel
    borders, where two right answers may differ."""
    for name, theirs in results.items():
        for expected, actual in zip(results[_OURS][:2], theirs[:2], strict=True):
            difference = float(torch.dist(actual.detach().float(), expected.detach().float()))
            if not difference <= tolerance * float(expected.detach().float().norm()):
                raise ValueError(f"{name} and driveops disagree, by a norm of {difference:.3g}")
