"""The cache of large blocks: results stay ordinary tensors, and its memory goes back."""

import copy
import io
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from systems import linux_only
from torch.utils.data import DataLoader

import driveops
from driveops import memory

pytestmark = [
    pytest.mark.cpu,
    pytest.mark.skipif(sys.platform == "darwin", reason="libc++ has another storage, so no result is cached"),
]

MIB = 2**20


@pytest.fixture(autouse=True)
def _limit():
    limit = memory.set_cache_limit(256 * MIB)
    yield
    memory.set_cache_limit(limit)


def filled(value, num_bytes=2 * MIB):
    """A result of about this size, with `value` in all its elements."""
    indices = torch.zeros(1, num_bytes // 1024, 1, dtype=torch.int64)
    return driveops.group_points(torch.full((1, 1, 256), float(value)), indices)


def resident_bytes():
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_a_result_takes_the_block_of_a_dead_one():
    """It fails on a torch whose storage has a new layout: cached_memory.cpp then needs that layout."""
    address = filled(1).data_ptr()
    assert memory.cached_bytes() == 2 * MIB
    result = filled(2)
    assert (result.data_ptr(), memory.cached_bytes()) == (address, 0)
    assert result.untyped_storage().nbytes() == result.nbytes


@pytest.mark.parametrize(
    "keep",
    [
        lambda result: result[0, -1],
        lambda result: result.numpy(),
        lambda result: torch.from_dlpack(result),
        lambda result: result._lazy_clone(),
        lambda result: result.share_memory_(),
        lambda result: result.resize_(2 * result.numel())[: 2**19],
        lambda result: torch.empty(0).set_(result.untyped_storage()),
        copy.deepcopy,
    ],
)
def test_whatever_holds_a_result_keeps_its_values(keep):
    kept = keep(filled(1))
    others = [filled(2), filled(3)]
    assert (kept == 1).all()
    del kept, others
    assert memory.cached_bytes() >= 4 * MIB


def test_a_storage_can_be_freed_and_saved():
    result = filled(1, 8 * MIB)
    result.untyped_storage().resize_(0)
    assert memory.cached_bytes() == 8 * MIB
    file = io.BytesIO()
    torch.save(filled(2), file)
    assert file.tell() < 2.01 * MIB


def test_a_result_is_no_view_and_follows_inference_mode():
    assert filled(1)._base is None
    with torch.inference_mode():
        assert filled(1).add_(1).is_inference()
    result = filled(1)
    assert not result.is_inference()
    version = result._version
    assert result.add_(1)._version == version + 1


@linux_only("/proc gives the resident size")
def test_the_limit_holds_and_emptying_frees_the_pages():
    results = [filled(1, 40 * MIB) for _ in range(3)]
    assert memory.set_cache_limit(64 * MIB) == 256 * MIB
    del results
    assert memory.cached_bytes() == 64 * MIB
    before = resident_bytes()
    memory.empty_cache()
    assert memory.cached_bytes() == 0
    assert before - resident_bytes() > 60 * MIB


def test_without_a_cache_nothing_is_kept():
    result = filled(1)
    memory.set_cache_limit(0)
    assert (filled(2) == 2).all()
    del result
    assert memory.cached_bytes() == 0


@pytest.mark.slow
def test_idle_memory_goes_back():
    filled(1)
    assert memory.cached_bytes() > 0
    deadline = time.monotonic() + 120
    while memory.cached_bytes() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert memory.cached_bytes() == 0


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@linux_only("the others spawn their workers")
def test_workers_are_forked_while_another_thread_uses_the_cache():
    inherited, is_done = filled(7), threading.Event()

    def churn():
        while not is_done.is_set():
            filled(0)

    def load(value):
        return filled(value).add_(inherited)

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        options = {"num_workers": 4, "multiprocessing_context": "fork", "timeout": 120}
        batches = list(DataLoader(range(12), batch_size=None, collate_fn=load, **options))
    finally:
        is_done.set()
        thread.join()
    assert [batch.unique().tolist() for batch in batches] == [[7.0 + value] for value in range(12)]


@pytest.mark.slow
@linux_only("/proc gives the resident size")
def test_memory_is_flat_over_many_calls_of_varying_sizes(pytestconfig):
    calls = 10_000 if pytestconfig.getoption("thin") else 100_000
    draws = torch.Generator().manual_seed(0)
    sizes = (2 ** (18 + 4 * torch.rand(calls, generator=draws))).long().tolist()  # 256 KiB to 4 MiB
    slots = torch.randint(8, (calls,), generator=draws).tolist()
    live, resident = {}, []
    for call, (size, slot) in enumerate(zip(sizes, slots, strict=True)):
        live[slot] = filled(call, size)
        if call % 500 == 0:
            resident.append(resident_bytes())
    assert max(resident[4:]) - max(resident[:4]) < 32 * MIB
    assert memory.cached_bytes() <= 2 * 9 * 4 * MIB


def test_a_bad_limit_is_refused():
    with pytest.raises(ValueError, match="num_bytes must be at least 0, got -1"):
        memory.set_cache_limit(-1)
    with pytest.raises(TypeError):
        memory.set_cache_limit(1.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "output"), [("3", "3145728"), ("1G", "must be a whole number from 0, got 1G")]
)
def test_the_environment_sets_the_limit(value, output):
    program = [sys.executable, "-c", "import driveops; print(driveops.memory.set_cache_limit(0))"]
    environment = os.environ | {"DRIVEOPS_CACHE_MB": value}
    run = subprocess.run(program, env=environment, capture_output=True, text=True, check=False)
    assert output in run.stdout + run.stderr
