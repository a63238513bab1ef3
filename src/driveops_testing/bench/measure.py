"""Measures one workload: a row for the forward pass, and one for both passes if it has gradients."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from driveops.cli.devices import deterministic_mode
from driveops_testing.bench.floor import Ceilings, min_bytes
from driveops_testing.bench.meters import GpuMeter, Meter
from driveops_testing.bench.timing import median_seconds, median_wall_seconds, warm_up
from driveops_testing.workloads.libraries import reason
from driveops_testing.workloads.workload import Function, Results, Workload

_OURS, _OURS_IN_ORDER = "driveops", "driveops in deterministic mode"

_Call = Callable[[], Results]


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
    wall_seconds: float | None  # on a GPU, where the seconds above are the GPU's own
    peer_wall_seconds: dict[str, float]
    peers_left_out: dict[str, str]  # with the reasons


def measure(
    workload: Workload, peers: Mapping[str, Function], meter: Meter, ceilings: Ceilings, rounds: int
) -> list[Measurement]:
    forward = _forward(workload.ours, workload.inputs)
    has_gradients = any(tensor.requires_grad for tensor in workload.inputs)
    upstream = (
        torch.randn_like(forward()[0], memory_format=torch.contiguous_format) if has_gradients else None
    )

    def prepare(passes: str, name: str) -> _Call:
        function, inputs = peers.get(name, workload.ours), _inputs_of(name, workload)
        if passes == "forward" or upstream is None:
            return _forward(function, inputs)
        if name in workload.own_inputs:
            return _both(function, inputs, torch.empty_like(function(*inputs)).copy_(upstream))
        return _both(function, inputs, upstream)

    def row(passes: str, num_bytes: int, operations: int) -> Measurement:
        calls, left_out = _contenders(workload, peers, partial(prepare, passes), passes, meter)
        results, slow = warm_up(calls)
        slow.pop(_OURS, None)  # ours always takes its turns: two slow calls may only have met cold memory
        results |= {name: on_one_thread()(calls[name])() for name in workload.racing_peers if name in calls}
        _compare(results, workload, passes)
        data_bytes = sum(tensor.nbytes for tensor in (*results[_OURS], *workload.inputs))
        del results
        quick = {name: call for name, call in calls.items() if name not in slow}
        seconds, wall = slow | median_seconds(quick, meter, rounds), {}
        if isinstance(meter, GpuMeter):
            quick.pop(_OURS_IN_ORDER, None)  # switching the mode for each call is work for the host
            wall = slow | median_wall_seconds(quick, meter, rounds)
        present = [name for name in peers if name in calls]
        compared = [name for name in present if workload.compares_memory and name in workload.libraries]
        return Measurement(
            passes=passes,
            seconds=seconds[_OURS],
            deterministic_seconds=seconds.get(_OURS_IN_ORDER),
            peer_seconds={name: seconds[name] for name in present},
            floor_seconds=ceilings.floor_seconds(num_bytes, operations),
            scratch_bytes=meter.scratch_bytes(calls[_OURS]),
            peer_scratch_bytes={name: meter.scratch_bytes(calls[name]) for name in compared},
            data_bytes=data_bytes,
            wall_seconds=wall.get(_OURS),
            peer_wall_seconds={name: wall[name] for name in present if name in wall},
            peers_left_out=left_out,
        )

    gradients = prepare("both", _OURS)()[1:] if has_gradients else ()
    forward_bytes, both_bytes = min_bytes(workload, forward(), gradients)
    del gradients
    rows = [row("forward", forward_bytes, workload.operations)]
    if has_gradients:
        rows.append(row("both", both_bytes, workload.operations * (2 + workload.backward_reads_inputs)))
    return rows


def _contenders(
    workload: Workload, peers: Iterable[str], prepare: Callable[[str], _Call], passes: str, meter: Meter
) -> tuple[dict[str, _Call], dict[str, str]]:
    """The calls to time, and why a library has none. Only a trial shows if its build runs on this GPU."""
    if not isinstance(meter, GpuMeter):
        return {name: prepare(name) for name in (_OURS, *peers)}, {}
    calls, left_out = {_OURS: prepare(_OURS)}, {}
    expected = calls[_OURS]()
    torch.cuda.synchronize()  # so that an error of ours is not taken for a library's
    for name in peers:
        if name not in workload.libraries:
            calls[name] = prepare(name)
            continue
        try:
            call = prepare(name)
            _compare({_OURS: expected, name: call()}, workload, passes)
            calls[name] = call
        except Exception as error:
            left_out[name] = reason(error)
    calls[_OURS_IN_ORDER] = deterministic_mode(True, fill_new_tensors=False)(calls[_OURS])
    return calls, left_out


def _inputs_of(name: str, workload: Workload) -> Sequence[Tensor]:
    if name not in workload.own_inputs:
        return workload.inputs
    own = workload.own_inputs[name](*workload.inputs)
    return [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in own]


def _forward(function: Function, inputs: Sequence[Tensor]) -> _Call:
    constants = [tensor.detach() for tensor in inputs]

    def call() -> Results:
        results = function(*constants)
        return results if isinstance(results, tuple) else (results,)

    return call


def _both(function: Function, inputs: Sequence[Tensor], upstream: Tensor) -> _Call:
    variables = [tensor for tensor in inputs if tensor.requires_grad]

    def call() -> Results:
        output = function(*inputs)
        return output, *torch.autograd.grad(output, variables, upstream)

    return call


@contextmanager
def on_one_thread() -> Iterator[None]:
    num_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(num_threads)


def _compare(results: Mapping[str, Results], workload: Workload, passes: str) -> None:
    # Of the gradients only the first is compared, that of the features: those of positions jump at pixel
    # borders, where two right answers may differ.
    compared = slice(2 if passes == "both" else None)
    for name, theirs in results.items():
        common_ground = workload.common_ground.get(name, lambda *both: both)
        for expected, actual in zip(*common_ground(results[_OURS][compared], theirs[compared]), strict=True):
            if actual.shape != expected.shape:
                shapes = f"{list(actual.shape)} and {list(expected.shape)}"
                raise ValueError(f"{name} and driveops disagree, with shapes {shapes}")
            difference = float(torch.dist(actual.detach().float(), expected.detach().float()))
            if not difference <= workload.tolerance * float(expected.detach().float().norm()):
                raise ValueError(f"{name} and driveops disagree, by a norm of {difference:.3g}")
