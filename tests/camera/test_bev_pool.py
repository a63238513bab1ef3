import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate
from specs.bev_pool import SPEC

from driveops import bev_pool

GRID = (2, 3, 5, 7)


def test_columns_are_h_w_d_b():
    pooled = bev_pool(torch.tensor([[1.0, 2], [10, 20]]), torch.tensor([[4, 6, 2, 1]] * 2), GRID)
    assert pooled[1, :, 2, 4, 6].tolist() == [11, 22]
    assert pooled.count_nonzero() == 2


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_rows_outside_on_any_axis_are_dropped_unread(dtype):
    limits = torch.iinfo(dtype)
    coords = torch.ones(4, 5, 4, dtype=dtype)
    for column, size in enumerate((5, 7, 3, 2)):
        coords[column, :, column] = torch.tensor([-1, size, limits.min, limits.max, limits.max // 2 + 2])
    arguments = {"feats": torch.full((20, 3), torch.nan), "coords": coords.view(20, 4), "grid_size": GRID}
    results = evaluate(bev_pool, arguments, ["feats"], lambda output: torch.full_like(output, torch.inf))
    assert_identical(results, {"output": torch.zeros(2, 3, 3, 5, 7), "feats": torch.zeros(20, 3)})


@pytest.mark.usefixtures("variant")
def test_a_crowded_bfloat16_cell_does_not_stall():
    pooled = bev_pool(torch.full((2048, 17), 0.5).bfloat16(), torch.zeros(2048, 4).int(), (1, 1, 1, 1))
    assert pooled.flatten().tolist() == [1024] * 17


@pytest.mark.usefixtures("variant")
def test_few_rows_in_a_large_grid():
    assert_matches_reference(SPEC, SPEC.arguments(rows=30, channels=19, height=200, width=300))


@pytest.mark.usefixtures("deterministic")
def test_a_batch_equals_its_samples():
    arguments = SPEC.arguments()
    whole = bev_pool(**arguments)
    for sample in range(2):
        coords = arguments["coords"] - torch.tensor([0, 0, 0, sample])
        assert_identical(bev_pool(arguments["feats"], coords, (1, *GRID[1:]))[0], whole[sample])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"coords": torch.zeros(189, 4).long()}, r"coords must be \[N=190, 4\], got \[189, 4\]"),
        ({"coords": torch.zeros(190, 3).long()}, r"coords must be \[N=190, 4\], got \[190, 3\]"),
        ({"grid_size": (3, 5, 7)}, r"grid_size must be 4 integers, each at least 0, got \[3, 5, 7\]"),
        ({"grid_size": (2, 3, -5, 7)}, r"grid_size must be 4 integers, each at least 0, got \[2, 3, -5, 7\]"),
        ({"grid_size": (2**20,) * 4}, "grid_size must be small enough"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=f"^bev_pool: {message}"):
        bev_pool(**SPEC.arguments() | change)
