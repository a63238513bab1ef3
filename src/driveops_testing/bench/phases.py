"""How a call is cut into tasks for any number of threads. See cpp/driveops/core/task_log.h."""

import ctypes
import heapq
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from driveops._native import _library

_MOST_TASKS = 2**18


class _TaskLog(ctypes.Structure):
    _fields_ = (
        ("num_threads", ctypes.c_int64),
        ("records", ctypes.c_void_p),
        ("capacity", ctypes.c_int64),
        ("size", ctypes.c_int64),
    )


class Phase(NamedTuple):
    """A parallel loop, in seconds."""

    before: float  # outside any task, since the previous phase
    workers: int
    tasks: list[float]

    def serial(self) -> float:
        return self.before + (sum(self.tasks) if self.workers == 1 else 0)

    def makespan(self) -> float:
        """Of the tasks, if each goes to the worker that is free first."""
        loads = [0.0] * self.workers
        for task in self.tasks:
            heapq.heapreplace(loads, loads[0] + task)
        return max(loads)


def phases_of(call: Callable[[], object], threads: int, repeats: int = 5) -> list[Phase]:
    """Each time is the least of the repeats. The last phase has no tasks: it holds the end of the call.

    torch should be set to one thread. Its own operators are outside any task.
    """
    records = torch.zeros(_MOST_TASKS, 4, dtype=torch.int64)
    runs = [_record(call, threads, records) for _ in range(repeats)]
    # A first call may do more, such as building the rules that a layer keeps.
    rows = torch.stack([run for run in runs if len(run) == len(runs[-1])]).amin(0).tolist()
    phases = []
    for task, workers, before, duration in rows:
        if task == 0:
            phases.append(Phase(before / 1e9, workers, []))
        phases[-1].tasks.append(duration / 1e9)
    phases[-1].tasks.clear()
    return phases


def _record(call: Callable[[], object], threads: int, records: Tensor) -> Tensor:
    """[tasks + 1, 4]: each one's index and workers, and the nanoseconds before it and in it."""
    log = _TaskLog(threads, records.data_ptr(), len(records), 0)
    _library.driveops_log_tasks(ctypes.byref(log))
    try:
        first = time.thread_time_ns()
        call()
        last = time.thread_time_ns()
    finally:
        _library.driveops_log_tasks(None)
    if log.size > log.capacity:
        raise RuntimeError(f"the call has {log.size} tasks, and the log holds {log.capacity}")
    task, workers, start, end = torch.cat([records[: log.size], torch.tensor([[0, 1, last, last]])]).T
    return torch.stack([task, workers, start - torch.cat([torch.tensor([first]), end[:-1]]), end - start], 1)
