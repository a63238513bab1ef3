import pytest
import torch

import driveops
from driveops_testing.bench.measure import on_one_thread
from driveops_testing.bench.phases import Phase, phases_of


@pytest.mark.cpu
def test_a_call_is_cut_for_more_threads_than_it_has():
    points, queries = torch.rand(2, 1, 8000, 3)
    results = []
    with on_one_thread():
        cuts = {
            threads: phases_of(lambda: results.append(driveops.knn(points, queries, 8)), threads, repeats=1)
            for threads in (1, 16)
        }
    for threads, phases in cuts.items():
        assert max(phase.workers for phase in phases) == threads
        assert all(len(phase.tasks) >= phase.workers for phase in phases[:-1])
        assert not phases[-1].tasks
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_phase_lasts_as_long_as_its_busiest_worker():
    shared, alone = Phase(1.0, 2, [4.0, 1.0, 2.0, 3.0]), Phase(1.0, 1, [4.0, 1.0])
    assert (shared.serial(), shared.makespan()) == (1.0, 6.0)
    assert (alone.serial(), alone.makespan()) == (6.0, 5.0)
