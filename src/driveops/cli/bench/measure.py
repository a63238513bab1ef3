"""Measures one workload: a row for the forward pass, and one for both passes if it has gradients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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
    peer_scratch_bytes: dict[str, int]  # where the workload compares memory
    data_bytes: int  # inputs plus outputs


def measure(
    workload: Workload, peers: Mapping[str, Function], meter: Meter, ceilings: Ceilings, rounds: int
) -> list[Measurement]:
    constants = [tensor.detach() for tensor in workload.inputs]
    variables = [tensor for tensor in workload.inputs if tensor.requires_grad]

    def forward(function: Function) -> Sequence[Tensor]:
        results = function(*constants)
        return results if isinstance(results, tuple) else (results,)

    upstream = (
        torch.randn_like(forward(workload.ours)[0], memory_format=torch.contiguous_format)
        if variables
        else None
    )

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
        seconds.pop(_OURS, None)  # ours always takes its turns: two slow calls may only have met cold memory
        results |= {name: on_one_thread()(calls[name])() for name in workload.racing_peers if name in calls}
        # Of the gradients only the first is compared, that of the features: those of positions jump at pixel
        # borders, where two right answers may differ.
        _compare({name: each[:2] if passes == "both" else each for name, each in results.items()}, workload)
        data_bytes = sum(tensor.nbytes for tensor in (*results[_OURS], *constants))
        del results
        seconds |= median_seconds(
            {name: call for name, call in calls.items() if name not in seconds}, meter, rounds
        )
        seconds = {name: seconds[name] for name in calls}
        floor = ceilings.floor_seconds(num_bytes, operations)
        ours, in_order = seconds.pop(_OURS), seconds.pop(_OURS_IN_ORDER, None)
        scratch = meter.scratch_bytes(calls[_OURS])
        compared = [name for name in peers if workload.compares_memory and name in workload.libraries]
        peer_scratch = {name: meter.scratch_bytes(calls[name]) for name in compared}
        return Measurement(passes, ours, in_order, seconds, floor, scratch, peer_scratch, data_bytes)

    gradients = both(workload.ours)[1:] if variables else ()
    forward_bytes, both_bytes = least_bytes(workload, forward(workload.ours), gradients)
    del gradients
    rows = [row("forward", forward, forward_bytes, workload.operations)]
    if variables:
        rows.append(row("both", both, both_bytes, workload.operations * (2 + workload.backward_reads_inputs)))
    return rows


@contextmanager
def on_one_thread() -> Iterator[None]:
    num_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(num_threads)


def _compare(results: Mapping[str, Sequence[Tensor]], workload: Workload) -> None:
    for name, theirs in results.items():
        common_ground = workload.common_ground.get(name, lambda *both: both)
        for expected, actual in zip(*common_ground(results[_OURS], theirs), strict=True):
            if actual.shape != expected.shape:
                shapes = f"{list(actual.shape)} and {list(expected.shape)}"
                raise ValueError(f"{name} and driveops disagree, with shapes {shapes}")
            difference = float(torch.dist(actual.detach().float(), expected.detach().float()))
            if not difference <= workload.tolerance * float(expected.detach().float().norm()):
                raise ValueError(f"{name} and driveops disagree, by a norm of {difference:.3g}")
