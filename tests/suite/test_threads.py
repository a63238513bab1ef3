"""Results are bitwise the same for any number of threads."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import LAYOUTS, assert_identical, evaluate
from ops import every_operator
from systems import linux_only
from torch.utils.data import DataLoader

from driveops_testing.arguments import map_tensors
from driveops_testing.op_db import OP_DB


@pytest.fixture
def _restore_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@every_operator
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.usefixtures("variant", "_restore_threads")
@pytest.mark.cpu
def test_any_thread_count(op, layout):
    arguments = map_tensors(op.arguments(**op.large_sizes), LAYOUTS[layout])
    results = []
    for threads in 1, 2, 3, 16, 16:
        torch.set_num_threads(threads)
        results.append(evaluate(op, arguments, op.variables))
    for result in results[1:]:
        assert_identical(result, results[0])


@every_operator
@pytest.mark.usefixtures("deterministic")
def test_calls_from_several_python_threads(op):
    arguments = op.arguments(**op.large_sizes)
    expected = evaluate(op, arguments, op.variables)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: evaluate(op, arguments, op.variables), range(6)):
            assert_identical(result, expected)


@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork", "ignore:This DataLoader will create")
@linux_only("the others spawn their workers")
def test_calls_from_forked_loader_workers():
    """A child has none of the threads that its parent has started, and would wait for them forever."""
    calls = [functools.partial(evaluate, op, op.arguments(**op.large_sizes), op.variables) for op in OP_DB]
    expected = [call() for call in calls]
    loader = DataLoader(
        range(len(calls)),
        batch_size=None,
        collate_fn=lambda index: {name: value.numpy() for name, value in calls[index]().items()},
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    for op, results, wanted in zip(OP_DB, loader, expected, strict=True):
        assert_identical(
            {op.full_name: {n: torch.from_numpy(v) for n, v in results.items()}}, {op.full_name: wanted}
        )
