"""Results are bitwise the same for any number of threads."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import LAYOUTS, assert_identical, evaluate, map_tensors
from specs import SPECS, every_operator
from torch.utils.data import DataLoader


@pytest.fixture
def _restore_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@every_operator
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.usefixtures("variant", "_restore_threads")
@pytest.mark.cpu
def test_any_thread_count(spec, layout):
    arguments = map_tensors(spec.arguments(**spec.large), LAYOUTS[layout])
    results = []
    for threads in 1, 2, 3, 16, 16:
        torch.set_num_threads(threads)
        results.append(evaluate(spec, arguments, spec.variables))
    for result in results[1:]:
        assert_identical(result, results[0])


@every_operator
@pytest.mark.usefixtures("deterministic")
def test_calls_from_several_python_threads(spec):
    arguments = spec.arguments(**spec.large)
    expected = evaluate(spec, arguments, spec.variables)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: evaluate(spec, arguments, spec.variables), range(6)):
            assert_identical(result, expected)


@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork", "ignore:This DataLoader will create")
def test_calls_from_forked_loader_workers():
    """A child has none of the threads that its parent has started, and would wait for them forever."""
    calls = [
        functools.partial(evaluate, spec, spec.arguments(**spec.large), spec.variables) for spec in SPECS
    ]
    expected = [call() for call in calls]
    loader = DataLoader(
        range(len(calls)),
        batch_size=None,
        collate_fn=lambda index: {name: value.numpy() for name, value in calls[index]().items()},
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    for spec, results, wanted in zip(SPECS, loader, expected, strict=True):
        assert_identical({spec.id: {n: torch.from_numpy(v) for n, v in results.items()}}, {spec.id: wanted})
