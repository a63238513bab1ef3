"""What the GPU tests and the benchmark call of `torch.cuda`, with the real signatures and no GPU."""

import contextlib
import time
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from driveops import _tensor_versions


class _Graph(TorchDispatchMode):
    """Like a CUDA graph, it runs the captured calls again, on the same memory and into the same memory."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append((func, args, kwargs or {}, func(*args, **kwargs or {})))
        return self.calls[-1][-1]

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, results in self.calls:
            for old, new in zip(tree_leaves(results), tree_leaves(func(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@contextlib.contextmanager
def _capturing(graph):
    with (
        mock.patch.object(
            _tensor_versions, "stream_state", return_value=_tensor_versions.StreamState(1, is_captured=True)
        ),
        graph,
    ):
        yield


def _event(real, **settings):
    event = mock.create_autospec(real, instance=True)
    event.record.side_effect = lambda: setattr(event, "seconds", time.perf_counter())
    if settings["enable_timing"]:
        event.elapsed_time = lambda end: (end.seconds - event.seconds) * 1e3
    return event


@contextlib.contextmanager
def in_place():
    real_event = torch.cuda.Event
    effects = {
        "CUDAGraph": _Graph,
        "Event": lambda **settings: _event(real_event, **settings),
        "Stream": None,
        "_sleep": None,
        "graph": _capturing,
        "max_memory_allocated": lambda: 0,
        "memory_allocated": lambda: 0,
        "reset_peak_memory_stats": None,
        "stream": lambda stream: contextlib.nullcontext(),
        "synchronize": None,
    }
    with contextlib.ExitStack() as stack:
        for name, effect in effects.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, autospec=True, side_effect=effect))
        yield
