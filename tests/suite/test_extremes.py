"""Each operator with one outlier, with all items equal and with its options at their ends."""

import pytest
import torch
from harness import assert_rounded_once, evaluate
from ops import RECORDS_WITH_DEFAULTS, on_operators
from torch.utils._pytree import tree_leaves, tree_map_only

import driveops
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.extremes import extremes_of
from driveops_testing.op_db import OPERATORS

every_record = on_operators([*OPERATORS.values(), *RECORDS_WITH_DEFAULTS])


@every_record
def test_values_equal_the_reference(op):
    """In float64, where no rounding decides between two samples or two boxes."""
    case = extremes_of(op, 6)
    for name, changes in case.changes.items():
        arguments = tree_map_only(
            torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, case.usual | changes
        )
        actual, exact = (
            evaluate(getattr(module, op.name), arguments, case.variables)
            for module in (driveops, driveops.reference)
        )
        for result, value in actual.items():
            assert_rounded_once(value, exact[result], f"{name}, {result}")


@every_record
@pytest.mark.host_memory
@pytest.mark.usefixtures("two_threads")
def test_memory_follows_the_data(op):
    case = extremes_of(op, 6)

    def scratch_and_data(changes):
        arguments, results = case.usual | changes, []

        def passes():
            results.extend(
                evaluate(getattr(driveops, op.name), arguments, case.variables, torch.detach).values()
            )
            return results

        scratch = scratch_bytes(passes)
        return scratch, sum(x.nbytes for x in tree_leaves([arguments, results]) if torch.is_tensor(x))

    usual = sum(scratch_and_data({}))
    for name, changes in case.changes.items():
        scratch, data = scratch_and_data(changes)
        roots = 2048 * len(changes.get("point_counts", ()))  # even the smallest cloud has a leaf and a node
        assert scratch < 4 * (usual + data) + roots, name
