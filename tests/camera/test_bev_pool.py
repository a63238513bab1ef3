"""What the hand-worked examples and error inputs of its record cannot say."""

import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate

from driveops import bev_pool
from driveops_testing.operators.bev_pool import OP

GRID = (2, 3, 5, 7)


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
    assert_matches_reference(OP, OP.arguments(rows=30, channels=19, height=200, width=300))


@pytest.mark.usefixtures("deterministic")
def test_a_batch_equals_its_samples():
    arguments = OP.arguments()
    whole = bev_pool(**arguments)
    for sample in range(2):
        coords = arguments["coords"] - torch.tensor([0, 0, 0, sample])
        assert_identical(bev_pool(arguments["feats"], coords, (1, *GRID[1:]))[0], whole[sample])


@pytest.mark.cpu
@pytest.mark.usefixtures("variant", "two_threads")
@pytest.mark.parametrize(
    ("dtype", "channels", "side"),
    [(torch.float32, 141, 173), (torch.bfloat16, 77, 331), (torch.float64, 264, 91)],
    ids=str,
)
def test_results_that_are_streamed_past_the_cache(request, dtype, channels, side):
    """Of over 16 MiB each, with planes that end within cache lines. Small integers make all sums exact."""
    torch.manual_seed(len(request.node.name))  # reused memory must not hold the right results already
    cells = torch.randint(side * side // 2, (side * side,)) + side * side // 2
    coords = torch.stack([cells // side, cells % side, 0 * cells, (cells % 9 == 0).long()], dim=1)
    inside = coords[:, 3:] == 0
    feats = torch.randint(4, (channels, len(cells)), dtype=dtype).T
    sums = torch.zeros(side * side, channels, dtype=dtype).index_add_(0, cells, feats * inside)
    arguments = {"feats": feats, "coords": coords, "grid_size": (1, 1, side, side)}
    for threads in 1, 3:
        torch.set_num_threads(threads)
        results = evaluate(bev_pool, arguments, ["feats"], torch.Tensor.detach)
        assert torch.equal(results["output"].view(channels, -1).T, sums)
        assert torch.equal(results["feats"], sums[cells] * inside)
