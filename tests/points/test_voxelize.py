import math

import numpy as np
import pytest
import torch
from harness import assert_identical, assert_matches_reference

from driveops import group_points, voxel_coords, voxel_reduce, voxelize, voxelize_dynamic
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.operators import voxel_reduce as reduce_record
from driveops_testing.operators import voxelize_dynamic as dynamic_record
from driveops_testing.operators.voxelize import OP

pytestmark = pytest.mark.usefixtures("variant")

UNIT = (1, 1, 1), (0, 0, 0, 4, 3, 2)
FINE = (0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3)


def test_later_points_still_join_the_voxels_that_are_kept():
    points = torch.tensor([[3.5, 0, 1, 1], [0, 2, 0, 2], [1, 1, 1, 3], [0, 2.5, 0, 4], [0.5, 2, 0, 5]])
    voxels, coords, num_points = voxelize(points, *UNIT, max_points=2, max_voxels=2)
    assert voxels[..., 3].tolist() == [[1, 0], [2, 4]]
    assert coords.tolist() == [[0, 1, 0, 3], [0, 0, 2, 0]]
    assert num_points.tolist() == [1, 2]
    indices, _, num_points = voxelize_dynamic(points, *UNIT, max_voxels=2)
    assert (indices.tolist(), num_points.tolist()) == ([0, 1, -1, 1, 1], [1, 3])


def test_each_cloud_has_its_own_voxels_and_limit():
    points = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 0, 0]]).expand(2, 3, 3)
    indices, coords, num_points = voxelize_dynamic(points, *UNIT, max_voxels=3, padded=True)
    assert indices.tolist() == [[0, 1, 0], [2, 3, 2]]
    assert coords[:, [0, 3]].tolist() == [[0, 0], [0, 1], [1, 0], [1, 1], [-1, -1], [-1, -1]]
    assert num_points.tolist() == [2, 1, 2, 1, 0, 0]


@pytest.mark.parametrize("axis", range(3))
def test_the_lower_border_is_in_and_the_upper_is_out(axis):
    greatest = UNIT[1][3 + axis]
    points = torch.zeros(8, 3)
    points[:, axis] = torch.tensor(
        [0, -0.0, greatest - 2**-22, greatest, -1e-30, math.nan, math.inf, -math.inf]
    )
    assert voxel_coords(points, *UNIT)[:, 3 - axis].tolist() == [0, 0, greatest - 1, *[-1] * 5]


def test_the_cells_decide_and_not_the_range():
    """2.4 cells round to 2, and 2.6 to 3."""
    points = torch.tensor([[2.2, 0, 0], [0, 2.8, 0]])
    assert voxel_coords(points, (1, 1, 1), (0, 0, 0, 2.4, 2.6, 1))[:, 2].tolist() == [-1, 2]


def test_cells_come_from_float32_division():
    """Of positions in whole millimetres, a reciprocal and float64 would each move some."""
    x = (np.arange(-54000, 54000, 25) / 1000).astype(np.float32)
    offset, size = x + np.float32(54), np.float32(0.075)
    expected = np.floor(offset / size)
    assert (expected != np.floor(offset * (1 / size))).any()
    assert (expected != np.floor(offset.astype(np.float64) / 0.075)).any()
    points = torch.from_numpy(x)[:, None] * torch.tensor([1, 0, 0])
    assert voxel_coords(points, *FINE)[:, 3].tolist() == expected.tolist()


@pytest.mark.parametrize("max_points", [1, 5])
@pytest.mark.parametrize("features", [0, 1, 5, 6])
def test_equals_a_dictionary(max_points, features):
    points = torch.rand(700, 3 + features) * 5 - 0.5
    members = {}
    for point in points:
        x, y, z = point[:3].floor().tolist()
        if 0 <= x < 4 and 0 <= y < 3 and 0 <= z < 2 and ((0, z, y, x) in members or len(members) < 17):
            members.setdefault((0, z, y, x), []).append(point.tolist())
    voxels, coords, num_points = voxelize(points, *UNIT, max_points, max_voxels=17)
    assert list(map(tuple, coords.tolist())) == list(members)
    for voxel, count, rows in zip(voxels, num_points, members.values(), strict=True):
        assert voxel[:count].tolist() == rows[:max_points]
        assert not voxel[count:].any()


@pytest.mark.cpu
@pytest.mark.parametrize("threads", [2, 3, 16])
@pytest.mark.parametrize("size", [0.2, 0.01], ids=["grid", "hashed"])
@pytest.mark.usefixtures("two_threads")
def test_threads_share_a_single_cloud(threads, size):
    torch.set_num_threads(threads)
    arguments = OP.arguments(batch=1, points=30_000) | {"voxel_size": (size,) * 3, "padded": False}
    for max_voxels in 0, 50, 3000, None:
        assert_matches_reference(OP, arguments | {"max_voxels": max_voxels})
    arguments["points"][10_000:] = math.nan
    assert_matches_reference(
        dynamic_record.OP, {name: arguments[name] for name in arguments if name != "max_points"}
    )


@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
def test_voxels_that_are_cleared_past_the_cache():
    """Of over 16 MiB, in memory that the call before left full."""
    for threads, count in (1, 200_000), (1, 20_000), (3, 200_000), (3, 20_000):
        torch.set_num_threads(threads)
        points = torch.rand(count, 5) + 1
        voxels, _, num_points = voxelize(
            points, (0.1,) * 3, (1, 1, 1, 2, 2, 2), 851, max_voxels=1001, padded=True
        )
        assert torch.equal((voxels != 0).all(dim=2), torch.arange(851) < num_points[:, None])
        assert voxels.count_nonzero() == 5 * num_points.sum()


@pytest.mark.parametrize("batch", [31, 32, 33])
def test_as_many_clouds_as_a_warp_has_lanes(batch):
    """Each has one voxel too many. Padding gives more voxels than there are points."""
    points = (torch.arange(3.0) + 0.5).view(1, 3, 1).expand(batch, 3, 3)
    grid = (1, 1, 1), (0, 0, 0, 3, 3, 3)
    indices, coords, _ = voxelize_dynamic(points, *grid, max_voxels=2)
    assert indices.tolist() == [[2 * cloud, 2 * cloud + 1, -1] for cloud in range(batch)]
    assert coords[:, 0].tolist() == [cloud for cloud in range(batch) for _ in range(2)]
    _, coords, num_points = voxelize_dynamic(points, *grid, max_voxels=20, padded=True)
    assert num_points.tolist() == [1] * (3 * batch) + [0] * (17 * batch)
    assert (coords[3 * batch :] == -1).all()


def test_the_far_corner_of_the_largest_grid():
    points = torch.tensor([[2.0**21 - 1] * 3, [0, 0, 2**21 - 1], [2**21 - 1] * 3])
    indices, coords, _ = voxelize_dynamic(points, (1, 1, 1), (0, 0, 0, *[2**21] * 3))
    assert indices.tolist() == [0, 1, 0]
    assert coords.tolist() == [[0, *[2**21 - 1] * 3], [0, 2**21 - 1, 0, 0]]


def test_a_grid_may_come_in_arrays_and_tensors():
    arguments = OP.arguments()
    grid = {
        "voxel_size": np.array(arguments["voxel_size"]),
        "point_range": torch.tensor(arguments["point_range"]),
    }
    assert_identical(OP(**arguments | grid), OP(**arguments))


@pytest.mark.host_memory
def test_memory_follows_the_points():
    def peak(count):
        points = torch.rand(count, 4) * 400 - 200
        return scratch_bytes(
            lambda: voxelize(points, (0.05,) * 3, (-200,) * 3 + (200,) * 3, 5, max_voxels=10**9)
        )

    assert peak(3) < 4096
    for count in 1000, 10_000:
        assert peak(count) < 100 * count


def test_a_maximum_and_its_gradient_go_to_the_first_point_that_has_it():
    features = torch.tensor(
        [[-math.inf, 2, 1], [-math.inf, 2, math.nan], [9, 9, 9], [-math.inf, 1, math.nan]]
    )
    reduced = voxel_reduce(features.requires_grad_(), torch.tensor([1, 1, 2, 1]), 2)
    assert_identical(reduced.detach(), torch.tensor([[0, 0, 0], [-math.inf, 2, math.nan]]))
    reduced.sum().backward()
    assert features.grad.tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]]


def test_a_crowded_voxel_is_summed_in_float32():
    features, indices = torch.full((3000, 1), 0.5, dtype=torch.bfloat16), torch.zeros(3000, dtype=torch.int32)
    assert [voxel_reduce(features, indices, 1, mode=mode).item() for mode in ("mean", "sum")] == [0.5, 1504]


@pytest.mark.parametrize("mode", ["max", "mean", "sum"])
@pytest.mark.parametrize("dropped", [0, 7, 30])
def test_with_no_some_and_only_dropped_points(mode, dropped):
    arguments = {
        "features": torch.randn(30, 5),
        "indices": torch.randint(9, (30,)),
        "num_voxels": 9,
        "mode": mode,
    }
    arguments["indices"][:dropped] = torch.tensor([-1, 9, 2**32])[torch.arange(dropped) % 3]
    assert_matches_reference(reduce_record.OP, arguments)


def test_offsets_from_the_voxels_mean():
    """The first step of dynamic PointPillars."""
    points = torch.tensor([[0.25, 0, 0], [3, 0, 0], [0.75, 0, 0], [-7, 0, 0]])
    indices, coords, _ = voxelize_dynamic(points, *UNIT)
    means = group_points(voxel_reduce(points, indices, len(coords), mode="mean"), indices)
    assert means[:, 0].tolist() == [0.5, 3, 0.5, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": torch.zeros(90, 2)}, r"points must be rows that start with x, y and z, got \[90, 2\]"),
        ({"voxel_size": (1, 1)}, r"voxel_size must be 3 finite numbers above 0, got \[1, 1\]"),
        ({"voxel_size": (1, 0, 1)}, "voxel_size must be 3 finite numbers above 0"),
        ({"voxel_size": (1, math.nan, 1)}, "voxel_size must be 3 finite numbers above 0"),
        ({"voxel_size": (1, 1, 7)}, r"voxel_size must be .+ from 1 to 2\^21 cells .+, got 0 along z"),
        ({"voxel_size": (1, 1e-6, 1)}, r"voxel_size must be .+ from 1 to 2\^21 cells .+ along y"),
        ({"voxel_size": (1e-60, 1, 1)}, r"voxel_size must be .+, got inf along x"),
        ({"point_range": (0, 0, 0, 1, 1)}, "point_range must be"),
        ({"point_range": (0, 0, 1, 1, 1, 0)}, "point_range must be"),
        ({"max_points": 0}, "max_points must be from 1 to"),
        ({"max_voxels": -2}, "max_voxels must be at least 0, got -2"),
        ({"max_voxels": 2**30}, r"max_voxels must be under 2\^31 - 1 for all clouds"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=f"^voxelize: {message}"):
        voxelize(**OP.arguments() | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": torch.zeros(2, 29).long()}, r"indices must be \[B=2, N=30\], got \[2, 29\]"),
        ({"num_voxels": -1}, "num_voxels must be from 0 to"),
        ({"mode": "min"}, "mode must be one of"),
    ],
)
def test_bad_arguments_of_a_reduction(change, message):
    with pytest.raises(ValueError, match=f"^voxel_reduce: {message}"):
        voxel_reduce(**reduce_record.OP.arguments() | change)
