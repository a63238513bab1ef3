"""Rays against exact geometry: each voxel is intersected on its own, in rational numbers."""

import itertools
import math
from fractions import Fraction

import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate

import driveops
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.op_db import OPERATORS

CAST, RENDER = OPERATORS["cast_rays"], OPERATORS["render_rays"]


def stretch_in(voxel, origin, direction):
    """Between which distances the ray is in the voxel at this x, y and z. It is empty if they do not rise."""
    enter, leave = Fraction(0), math.inf
    for low, start, slope in zip(voxel, map(Fraction, origin), map(Fraction, direction), strict=True):
        if slope:
            near, far = sorted((face - start) / slope for face in (low, low + 1))
            enter, leave = max(enter, near), min(leave, far)
        elif not low <= start < low + 1:
            return 1, 0
    return enter, leave


def crossed_voxels(origin, direction, sizes):
    """Distances and number of each voxel that the ray stays in for a while, in their order."""
    voxels = enumerate(itertools.product(*map(range, sizes)))
    stretches = [(*stretch_in(voxel[::-1], origin, direction), number) for number, voxel in voxels]
    return sorted(each for each in stretches if each[0] < each[1] < math.inf)


def each_ray(arguments, *results):
    origins, directions, grid = arguments.values()
    for ray in zip(
        origins[0].tolist(), directions[0].tolist(), *(x[0].tolist() for x in results), strict=True
    ):
        yield crossed_voxels(*ray[:2], grid.shape[1:]), ray


@pytest.mark.parametrize("seed", range(3))
def test_no_occupied_voxel_is_passed_and_each_hit_lies_on_the_ray(seed):
    """A ray that only touches a voxel may stop there."""
    torch.manual_seed(seed)
    arguments = CAST.arguments(torch.float64, batch=1, rays=90)
    is_occupied, results = (arguments["occupancy"].flatten() > 0.5).tolist(), CAST.all_results(**arguments)
    assert 10 < results[2].sum() < 80
    for path, (origin, direction, distances, voxel, is_hit) in each_ray(arguments, *results):
        blocked = [each for each in path if is_occupied[each[2]]]
        if voxel < 0:
            assert (path, distances, is_hit) == ([], [0, 0], False)
            continue
        stretch = stretch_in((voxel % 7, voxel // 7 % 5, voxel // 35), origin, direction)
        assert distances == pytest.approx(stretch, rel=1e-14)
        assert is_hit == is_occupied[voxel]
        if stretch[0] < stretch[1]:
            assert voxel == (blocked[0] if blocked else path[-1])[2]
        elif is_hit:
            assert not blocked or stretch[1] <= blocked[0][0]
        else:
            assert not blocked
            assert not path or stretch[1] == path[-1][1]


@pytest.mark.parametrize("seed", range(3))
def test_the_depth_is_the_expectation_over_the_crossed_voxels(seed):
    torch.manual_seed(seed)
    arguments = RENDER.arguments(torch.float64, batch=1, rays=60)
    densities = arguments["densities"].flatten().tolist()
    rays = [(path, ray[2]) for path, ray in each_ray(arguments, RENDER(**arguments)) if path]
    assert len(rays) > 20
    for path, depth in rays:
        expected, survives = 0, 1
        for enter, leave, voxel in path:
            stops = survives * -math.expm1(-densities[voxel] * (leave - enter))
            expected, survives = expected + stops * leave, survives - stops
        assert depth == pytest.approx(expected + survives * path[-1][1], rel=1e-12)


@pytest.mark.parametrize("op", [CAST, RENDER], ids=lambda op: op.name)
@pytest.mark.cpu
def test_gradients_are_finite_differences(op):
    arguments = op.arguments(torch.float64, batch=1, rays=12)
    for name in "origins", "directions":  # off the lattice, where the results jump
        arguments[name] += torch.rand_like(arguments[name]) / 5 + 0.1
    variables = [arguments[name].requires_grad_() for name in op.variables]
    assert torch.autograd.gradcheck(
        lambda *values: op(**arguments | dict(zip(op.variables, values, strict=True))), variables
    )


def test_no_ray_slips_out_of_a_shell_whose_voxels_share_only_edges():
    steps = torch.arange(-4, 5).abs()
    shell = (steps[:, None, None] + steps[:, None] + steps == 3).float()[None]
    directions = torch.cartesian_prod(*[torch.arange(-3.0, 4)] * 3)[None]
    for start in 4, 4.5:
        hits = driveops.cast_rays(torch.full_like(directions, start), directions, shell)[2]
        assert_identical(hits, directions.any(dim=2))


@pytest.mark.parametrize("op", [CAST, RENDER], ids=lambda op: op.name)
def test_any_numbers_give_a_short_walk(op):
    """All pairs of them along x. From 2^60 away, all faces of the grid round to one distance."""
    numbers = [0, -0.0, 5e-324, 1e-300, 1, 7, 2**53, 2**60, 1e308, math.inf]
    numbers = torch.tensor([math.nan, *numbers, *(-each for each in numbers)], dtype=torch.float64)
    pairs = torch.cartesian_prod(numbers, numbers)
    arguments = op.arguments(torch.float64, batch=1, rays=len(pairs))
    for others in 0, 1:
        arguments["origins"][0] = 1.5 * (1 - others) + others * pairs[:, :1]
        arguments["directions"][0] = others * pairs[:, 1:]
        arguments["origins"][0, :, 0], arguments["directions"][0, :, 0] = pairs.T
        results = op.all_results(**arguments)
        assert results[0].isfinite().all()
        torch.testing.assert_close(results, op.all_results(driveops.reference, **arguments))


def test_a_ray_takes_as_many_steps_as_the_grid_is_long():
    occupancy = torch.zeros(1, 1, 1, 5000)
    occupancy[..., 3] = 1
    results = driveops.cast_rays(torch.tensor([[[1e6, 0, 0]]]), torch.tensor([[[-1.0, 0, 0]]]), occupancy)
    assert [each.flatten().tolist() for each in results] == [[1e6 - 4, 1e6 - 3], [3], [True]]


def test_nan_is_not_occupied():
    occupancy = torch.tensor([math.nan, math.inf]).view(1, 1, 1, 2)
    assert driveops.cast_rays(torch.zeros(1, 1, 3), torch.eye(3)[None, :1], occupancy)[1].item() == 1


@pytest.mark.usefixtures("variant")
def test_the_densities_gradient_is_summed_over_several_chunks_of_rays():
    assert_matches_reference(RENDER, RENDER.arguments(torch.float64, batch=1, rays=500, width=400))


@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
def test_scratch_does_not_grow_with_the_rays():
    def scratch(rays):
        arguments = RENDER.arguments(rays=rays, width=100)
        arguments["densities"].requires_grad_()
        depths = RENDER(**arguments)
        return scratch_bytes(lambda: torch.autograd.grad(depths, arguments["densities"], depths))

    assert scratch(50_000) == scratch(5000)


def test_the_occupancy_has_no_gradient():
    assert not evaluate(CAST, CAST.arguments(), ["occupancy"])["occupancy"].any()


@pytest.mark.parametrize("value", [-7, 3 * 5 * 7, 2**62])
def test_an_argmax_outside_the_grid_gives_no_gradient(value):
    origins, directions, occupancy = CAST.arguments().values()
    argmax = torch.full(origins.shape[:2], value)
    gradients = driveops.grad.cast_rays_backward(
        origins[..., :2], origins, directions, occupancy.shape, argmax
    )
    assert_identical(gradients, (torch.zeros_like(origins),) * 2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.4])
def test_a_value_equal_to_the_threshold_is_free_as_in_torch(dtype, threshold):
    grid, rays = torch.full((1, 2, 2, 2), threshold, dtype=dtype), torch.full((1, 1, 3), 0.5)
    assert not (grid > threshold).any()
    assert not driveops.cast_rays(rays, rays, grid, threshold=threshold)[2].any()
    assert driveops.cast_rays(rays, rays, grid * 1.01, threshold=threshold)[2].all()


def test_the_sides_of_an_empty_grid_take_no_memory():
    densities, rays = torch.empty(1, 0, 2**31, 1, requires_grad=True), torch.ones(1, 1, 3)
    driveops.render_rays(rays, rays, densities).sum().backward()
    assert densities.grad.shape == densities.shape
