import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate

from driveops_testing.operators.bev_pool_weighted import OP

pytestmark = pytest.mark.usefixtures("variant")


def test_repeated_indices_add_up_in_both_gradients():
    arguments = {
        "feats": torch.tensor([[1.0, 2], [10, 20]]),
        "depth": torch.tensor([0.5, 4, torch.nan]),
        "feat_index": torch.tensor([0, 1, 1, 99]),
        "depth_index": torch.tensor([0, 0, 1, 2]),
        "cell_index": torch.tensor([1, 1, 2, -1]),  # the last is dropped, so nothing of it is read
        "grid_size": (2, 1, 1, 2),
    }
    results = evaluate(OP, arguments, OP.variables, lambda output: torch.arange(8.0).view(output.shape))
    assert {name: value.flatten().tolist() for name, value in results.items()} == {
        "output": [0, 5.5, 0, 11, 40, 0, 80, 0],
        "feats": [0.5, 1.5, 16.5, 25.5],
        "depth": [77, 160, 0],
    }


def test_a_crowded_cell_does_not_stall_in_bfloat16():
    ones, zeros = torch.ones(1, 1, dtype=torch.bfloat16), torch.zeros(1024, dtype=torch.int32)
    arguments = dict(zip(OP.arguments(), (ones, ones[0], zeros, zeros, zeros, (1, 1, 1, 1)), strict=True))
    assert [each.item() for each in evaluate(OP, arguments, OP.variables, torch.ones_like).values()] == [
        1024
    ] * 3


@pytest.mark.cpu
@pytest.mark.parametrize(("name", "size"), [("feat_index", 23), ("depth_index", 90)])
@pytest.mark.parametrize("past", [False, True])
def test_an_index_outside_its_tensor_is_refused(name, size, past):
    arguments = OP.arguments(points=20000)
    arguments[name][19000], arguments["cell_index"][19000] = size if past else -1, 0
    with pytest.raises(
        ValueError, match=rf"^bev_pool_weighted: {name} must be .* under {size}, got -?\d+ for point 19000$"
    ):
        OP(**arguments)


@pytest.mark.parametrize("name", ["depth_index", "cell_index"])
def test_the_vectors_must_be_equally_long(name):
    arguments = OP.arguments()
    with pytest.raises(ValueError, match=rf"^bev_pool_weighted: {name} must be \[R=190\], got \[189\]$"):
        OP(**arguments | {name: arguments[name][1:]})


def _sorted_by_cell(arguments, index_dtype=torch.int64):
    order = arguments["cell_index"].argsort(stable=True)
    names = "feat_index", "depth_index", "cell_index"
    return arguments | {name: arguments[name][order].to(index_dtype) for name in names}


@pytest.mark.parametrize(
    ("dtype", "index_dtype", "channels"),
    [
        (torch.float32, torch.int64, 3),
        (torch.float32, torch.int32, 83),
        (torch.bfloat16, torch.int64, 21),
        (torch.float64, torch.int64, 64),
    ],
)
def test_points_sorted_by_cell(dtype, index_dtype, channels):
    arguments = OP.arguments(dtype, points=1500, channels=channels, depth=1, height=3)
    assert_matches_reference(OP, _sorted_by_cell(arguments, index_dtype))


@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
def test_runs_sum_as_their_points_do_on_any_threads():
    """So many rows and bins are cut into parts, and each block of points reaches only some of them."""
    arguments = OP.arguments(points=20_000, rows=9000, bins=300_000, channels=24)
    ascending = {name: arguments[name].sort().values for name in ("feat_index", "depth_index")}
    assert_matches_reference(OP, arguments | ascending)
    assert_identical(OP(**_sorted_by_cell(arguments)), OP(**arguments))
    arguments = _sorted_by_cell(arguments) | ascending
    expected = evaluate(OP, arguments, OP.variables)
    torch.set_num_threads(5)
    assert_identical(evaluate(OP, arguments, OP.variables), expected)


@pytest.mark.cpu
@pytest.mark.parametrize("name", ["feat_index", "depth_index", "cell_index"])
def test_a_bad_index_within_a_run_is_an_error(name):
    arguments = _sorted_by_cell(OP.arguments(points=1500, depth=1, height=3))
    arguments[name][1000] = 2**62
    with pytest.raises((IndexError, ValueError), match=name):
        OP(**arguments)
