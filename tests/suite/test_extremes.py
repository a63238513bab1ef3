"""Each operator with one outlier, with all items equal and with its options at their ends."""

import pytest
import torch
from extreme_inputs import cases
from harness import assert_rounded_once, evaluate
from specs import SPECS
from torch.utils._pytree import tree_leaves, tree_map_only

import driveops
from driveops.cli.bench.memory import scratch_bytes

CASES = {case.operator: case for case in cases(6)}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def test_every_operator_is_here():
    assert set(CASES) == {spec.name for spec in SPECS}


@every_case
def test_values_equal_the_reference(case):
    """In float64, where no rounding decides between two samples or two boxes."""
    for name, changes in case.extremes.items():
        arguments = tree_map_only(
            torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, case.usual | changes
        )
        actual, exact = (
            evaluate(getattr(module, case.operator), arguments, case.variables)
            for module in (driveops, driveops.reference)
        )
        for result, value in actual.items():
            assert_rounded_once(value, exact[result], f"{name}, {result}")


@every_case
@pytest.mark.host_memory
@pytest.mark.usefixtures("two_threads")
def test_memory_follows_the_data(case):
    def scratch_and_data(changes):
        arguments, results = case.usual | changes, []

        def passes():
            results.extend(
                evaluate(getattr(driveops, case.operator), arguments, case.variables, torch.detach).values()
            )
            return results

        scratch = scratch_bytes(passes)
        return scratch, sum(x.nbytes for x in tree_leaves([arguments, results]) if torch.is_tensor(x))

    usual = sum(scratch_and_data({}))
    for name, changes in case.extremes.items():
        scratch, data = scratch_and_data(changes)
        roots = 2048 * len(changes.get("point_counts", ()))  # even the least cloud has a leaf and a node
        assert scratch < 4 * (usual + data) + roots, name
