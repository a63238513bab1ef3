"""A workload of `driveops bench` in one mode: its values beside the CPU's, and its times."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from torch import Tensor, profiler

from driveops.cli.devices import deterministic_mode
from driveops.cli.frames import street_rig, street_scene
from driveops.cli.precision import matmul_precision
from driveops_testing.arguments import as_tuple
from driveops_testing.bench.jobs import build_workload, variants_of
from driveops_testing.check.compare import errors
from driveops_testing.workloads.workload import Workload

MODES = "", "deterministic", "autocast", "float16", "tf32"
_ROUNDS, _SECONDS_PER_ROUND = 5, 0.01

# Of a difference from the CPU's float32, relative to the norm, where factors are rounded to 11 bits. Through
# the layers of an encoder, ReLUs that fall on the other side of 0 move the gradients far more than that.
_ROUNDED_TOLERANCE = 0.02
_GRADIENT_FACTOR = 25


@dataclass(frozen=True)
class Timing:
    wall_seconds: float  # of calls in a row, with the host's work
    kernel_seconds: dict[str, float]

    def cost(self) -> float:
        """Where the host decides the wall time, the kernels' still counts."""
        return self.wall_seconds + sum(self.kernel_seconds.values())


def parts_of(name: str) -> tuple[str, str, str]:
    """The operator, variant and mode."""
    workload, _, mode = name.partition("+")
    operator, _, variant = workload.partition("/")
    return operator, variant or variants_of(operator)[0], mode


class Job:
    """Both passes, where there are gradients. The CPU kernels give the expected values at once."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.operator, variant, self._mode = parts_of(name)
        self._device = device
        on_cpu = _workload(self.operator, variant if device.type == "cuda" else "small")
        torch.manual_seed(0)
        first = as_tuple(on_cpu.ours(*(tensor.detach() for tensor in on_cpu.inputs)))[0]
        upstream = torch.randn(first.shape)
        self._expected, self._num_outputs = _passes(on_cpu, upstream)
        self._workload, self._upstream = on_cpu.to(device), upstream.to(device)
        if self._mode == "float16":
            inputs = list(self._workload.inputs)
            for position in on_cpu.features:
                inputs[position] = inputs[position].detach().half().requires_grad_()
            self._workload = replace(self._workload, inputs=tuple(inputs))

    def problem(self) -> str:
        """What is wrong with the values, or ""."""
        if (worst := max(errors(self.operator, self._device))) > 1:
            return f"driveops check is off by {worst:.3g} times its tolerance"
        tolerance = (
            _ROUNDED_TOLERANCE if self._mode in ("autocast", "float16", "tf32") else self._workload.tolerance
        )
        for index, (actual, expected) in enumerate(zip(self._run(), self._expected, strict=True)):
            if actual.shape != expected.shape:
                return f"result {index} is {list(actual.shape)}, and on the CPU {list(expected.shape)}"
            own, wanted = (each.to(self._device).float().nan_to_num(torch.nan) for each in (actual, expected))
            share = float(torch.dist(own, wanted) / wanted.norm().clamp(min=1e-30))
            allowed = tolerance * (1 if index < self._num_outputs else _GRADIENT_FACTOR)
            if not share <= allowed:
                return f"result {index} differs from the CPU's by {share:.3g} of its norm"
        return ""

    def timing(self) -> Timing:
        count = max(round(_SECONDS_PER_ROUND / self._wall_seconds(1)), 1)
        rounds = _ROUNDS if self._device.type == "cuda" else 1
        wall_seconds = min(self._wall_seconds(count) for _ in range(rounds))
        return Timing(wall_seconds, _kernel_seconds(partial(self._wall_seconds, count), count, self._device))

    def _wall_seconds(self, count: int) -> float:
        synchronize = torch.get_device_module(self._device).synchronize
        synchronize()
        start = time.perf_counter()
        for _ in range(count):
            self._run()
        synchronize()
        return (time.perf_counter() - start) / count

    def _run(self) -> Sequence[Tensor]:
        with _in_mode(self._mode, self._device):
            return _passes(self._workload, self._upstream)[0]


@cache
def _sweep() -> Tensor:
    return street_scene().points[::2].contiguous()


def _workload(operator: str, variant: str) -> Workload:
    return build_workload(operator, variant, street_rig(), _sweep)


def _passes(workload: Workload, upstream: Tensor) -> tuple[list[Tensor], int]:
    """The outputs and then the gradients, and how many are outputs."""
    outputs = as_tuple(workload.ours(*workload.inputs))
    variables = [tensor for tensor in workload.inputs if tensor.requires_grad]
    gradients = torch.autograd.grad(outputs[0], variables, upstream.to(outputs[0].dtype)) if variables else ()
    return [result.detach() for result in (*outputs, *gradients)], len(outputs)


@contextmanager
def _in_mode(mode: str, device: torch.device) -> Iterator[None]:
    with (
        deterministic_mode(True, fill_new_tensors=False) if mode == "deterministic" else nullcontext(),
        torch.autocast(device.type, torch.float16) if mode == "autocast" else nullcontext(),
        matmul_precision("tf32" if mode == "tf32" else "ieee"),
    ):
        yield


def _kernel_seconds(calls: Callable[[], object], count: int, device: torch.device) -> dict[str, float]:
    """For one call, by name. Without a GPU, operators stand in for kernels."""
    on_gpu = device.type == "cuda"
    activity = profiler.ProfilerActivity.CUDA if on_gpu else profiler.ProfilerActivity.CPU
    with profiler.profile(activities=[activity], acc_events=True) as profile:
        calls()
    seconds: Counter[str] = Counter()
    for event in profile.key_averages():
        if microseconds := event.self_device_time_total if on_gpu else event.self_cpu_time_total:
            seconds[short_name(event.key)] += microseconds / 1e6 / count
    return dict(seconds.most_common())


def short_name(kernel: str) -> str:
    """Without the return type, namespaces, template arguments and parameters."""
    qualified = kernel.replace("(anonymous namespace)::", "").removeprefix("void ")
    return qualified.partition("<")[0].partition("(")[0].rpartition("::")[2].strip()
