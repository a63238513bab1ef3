"""mx_driving's point-cloud names, against loops over single points."""

import itertools
import math
import re

import pytest
import torch
from torch.testing import assert_close

SIZE, RANGE = (0.5, 1, 2), (-1, 0, -2, 1.5, 3, 2)  # 5 x 3 x 2 cells


def int32(values):
    return torch.tensor(values, dtype=torch.int32)


def variable(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def tied(*shape):
    """Whole numbers, so that values and distances are exact and often equal."""
    return torch.randint(-3, 4, shape).double().requires_grad_()


def assert_same(actual, expected, *variables):
    upstream = torch.randn_like(expected)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(result, variables, upstream) for result in (actual, expected)))


def cell_of(point):
    """x, y and z, or None."""
    cell = [(point[axis] - RANGE[axis]) / SIZE[axis] for axis in range(3)]
    inside = all(0 <= place < count for place, count in zip(cell, (5, 3, 2), strict=True))
    return tuple(map(math.floor, cell)) if inside else None


@pytest.fixture
def cloud():
    points = torch.randint(-9, 14, (400, 5)) / 4  # many are on borders
    points[7, 1] = math.nan
    return points


@pytest.mark.parametrize(("layout", "step"), [({}, 1), ({"layout": "ZYX"}, -1), ({"layout": "other"}, -1)])
def test_hard_voxelization(mx, cloud, layout, step):
    members = {}
    for row, point in enumerate(cloud.tolist()):
        if (cell := cell_of(point)) and (cell in members or len(members) < 11):
            members[cell] = [*members.get(cell, []), row][:3]
    expected = torch.zeros(11, 3, 5)
    for voxel, rows in enumerate(members.values()):
        expected[voxel, : len(rows)] = cloud.requires_grad_()[rows]

    count, voxels, coors, num_points = mx.voxelization(cloud, SIZE, RANGE, 3, 11, **layout)
    assert (type(count), count) == (int, 11)
    assert_same(voxels, expected, cloud)
    assert_close(coors, int32([cell[::step] for cell in members]), check_stride=True)
    assert_close(num_points, int32([len(rows) for rows in members.values()]))


@pytest.mark.parametrize("limits", [(), (3, -1), (-1, 11)])
def test_dynamic_voxelization_is_always_zyx(mx, cloud, limits):
    expected = int32([(cell_of(point) or (-1, -1, -1))[::-1] for point in cloud.tolist()])
    assert_close(mx.voxelization(cloud, SIZE, RANGE, *limits, layout="XYZ"), expected, check_stride=True)


@pytest.mark.parametrize(("max_voxels", "limits"), [(4, (4, 4)), ((4, 9), (4, 9)), ([4, 9], (4, 9))])
def test_the_module_has_a_limit_for_each_mode(mx, cloud, max_voxels, limits):
    module = mx.Voxelization(torch.tensor(SIZE), RANGE, 2, max_voxels, layout="ZYX")
    for training, limit in zip((True, False), limits, strict=True):
        assert_close(
            module.train(training)(cloud), mx.voxelization(cloud, SIZE, RANGE, 2, limit, True, "ZYX")
        )


@pytest.mark.parametrize("reduce_type", ["max", "mean", "sum"])
@pytest.mark.parametrize(
    ("values", "columns"),
    [((0, 1, 2), 3), ((-1, 0, 300, 5000), 3), ((-5, 0, 2**31 - 2, 2**31 - 1), 3), ((1, 2**31 - 1), 4)],
)
def test_dynamic_scatter(mx, reduce_type, values, columns):
    feats, coors = tied(90, 4), int32(values)[torch.randint(len(values), (90, columns))]
    cells = sorted({tuple(row) for row in coors.tolist() if min(row) >= 0})
    groups = [feats[(coors == int32(cell)).all(dim=1)] for cell in cells]
    reduce = {"max": lambda group, dim: group.max(dim).values, "mean": torch.mean, "sum": torch.sum}
    voxel_feats, voxel_coors = mx.dynamic_scatter(feats, coors, reduce_type)
    assert_same(voxel_feats, torch.stack([reduce[reduce_type](group, 0) for group in groups]), feats)
    assert_close(voxel_coors, int32(cells))


def test_dynamic_scatter_of_only_dropped_points(mx):
    feats = variable(2, 4)
    voxel_feats, voxel_coors = mx.dynamic_scatter(feats, int32([[0, -1, 0], [-1, 2, 2]]))
    assert_same(voxel_feats, feats[:0], feats)
    assert voxel_coors.shape == (0, 3)


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32])
def test_unique_voxel(mx, dtype):
    keys = int32([7, 2**30 - 1, -1, 0, 7, 1, 0, 7])
    expected = [0, 1, 7, 2**30 - 1], [1, 3, 4, 7], [2, 3, 6, 5, 0, 4, 7, 1], [3, 5, 0, 1]
    assert_close(mx.unique_voxel(keys.view(dtype)), (4, *map(int32, expected)))


@pytest.mark.parametrize(
    ("layout", "step", "key"), [("XYZ", 1, 3 * 2**19 + 5 * 2**8 + 7), ("ZYX", -1, 7 * 2**22 + 5 * 2**11 + 3)]
)
def test_keys(mx, cloud, layout, step, key):
    cells = [[3, 5, 7], [2047, 2047, 255], [0, 0, 0]]
    keys = mx._C.point_to_voxel(int32([*cells, [0, 0, 256], [9, -1, 9]]), [], [], layout)
    assert_close(keys, int32([key, 2**30 - 1, 0, -1, -1]))
    expected = int32([cell[::step] for cell in cells] + [[-1] * 3] * 2)
    assert_close(mx._C.voxel_to_point(keys.view(torch.float32), [], [], layout), expected)

    keys = mx._C.point_to_voxel(cloud, SIZE, RANGE, layout)
    expected = int32([(cell_of(point) or (-1, -1, -1))[::step] for point in cloud.tolist()])
    assert_close(mx._C.voxel_to_point(keys, SIZE, RANGE, layout), expected)


@pytest.mark.parametrize(
    "spell", [lambda cells: cells.view(torch.float32), torch.Tensor.float, torch.Tensor.long]
)
def test_cells_may_be_bits_or_numbers(mx, spell):
    cells = int32([[3, 1, 4], [0, 0, 0], [2047, 7, 255], [3, 1, 4], [5, -1, 5], [2048, 0, 0], [2**24, 0, 0]])
    keys = [x * 2**19 + y * 2**8 + z for x, y, z in cells[:4].tolist()] + [-1] * 3
    assert mx._C.point_to_voxel(spell(cells), [], [], "XYZ").tolist() == keys
    sums, voxels = mx.dynamic_scatter(torch.arange(7.0)[:, None], spell(cells), "sum")
    assert_close((sums[:, 0], voxels), (torch.tensor([1.0, 3, 2, 5, 6]), cells[[1, 0, 2, 5, 6]]))


def test_scatter_add_is_exact_for_large_integers(mx):
    assert mx.scatter_add(torch.tensor([2**60, 1, 5]), int32([1, 1, 0])).tolist() == [5, 2**60 + 1]


@pytest.mark.parametrize("has_out", [False, True])
@pytest.mark.parametrize("row", [(), (3,), (2, 3)])
def test_scatter_max(mx, row, has_out):
    updates, indices = tied(9, *row), int32([4, 0, 4, 2, 4, 0, 0, 4, 4])
    out = tied(6, *row).detach() if has_out else None
    expected = out.clone() if has_out else torch.zeros(5, *row, dtype=torch.float64)
    argmax = torch.full_like(expected, 9, dtype=torch.int32)
    for source, *column in itertools.product(reversed(range(9)), *map(range, row)):
        target, value = (int(indices[source]), *column), updates[(source, *column)]
        if value >= expected[target] or (not has_out and argmax[target] == 9):
            expected[target], argmax[target] = value, source

    maxima, rows = mx.scatter_max(updates, indices, out)
    assert_same(maxima, expected, updates)
    assert_close(rows, argmax)
    assert_close(out, expected if has_out else None)


@pytest.mark.parametrize("out", [None, [-math.inf, -math.inf, 5, -math.inf]])
def test_scatter_max_turns_minus_infinity_to_zero_and_keeps_nan(mx, out):
    updates = torch.tensor([-math.inf, 1, math.nan, -2])
    maxima, rows = mx.scatter_max(updates, int32([0, 2, 2, 3]), out and torch.tensor(out))
    assert_close(maxima, torch.tensor([0, 0, math.nan, -2]), equal_nan=True)
    assert rows.tolist() == [4, 4, 2, 3]


@pytest.mark.parametrize("name", ["scatter_add", "scatter_mean"])
@pytest.mark.parametrize(("length", "given"), [(5, None), (7, "dim_size"), (6, "out")])
@pytest.mark.parametrize(("rank", "dim"), [(1, 0), (1, -1), (2, 0), (2, -1), (3, 1), (3, 2)])
def test_scatter_add_and_mean(mx, name, length, given, rank, dim):
    src, axis = variable(4, 3, 2), dim % rank
    index = torch.randint(3, src.shape[:rank], dtype=torch.int32) * 2
    index.view(-1)[0] = 4
    shape = (*src.shape[:axis], length, *src.shape[axis + 1 :])
    out = variable(*shape).detach() * (given == "out")
    sums, counts = out.clone(), torch.zeros(shape)
    for source in itertools.product(*map(range, index.shape)):
        target = (*source[:axis], int(index[source]), *source[axis + 1 :])
        sums[target] += src[source]
        counts[target] += 1
    expected = sums / counts.clamp(min=1) if name == "scatter_mean" else sums

    options = {None: (None, dim), "dim_size": (None, dim, torch.tensor(length)), "out": (out, dim, 99)}
    assert_same(getattr(mx, name)(src, index, *options[given]), expected, src)
    assert_close(out, expected * (given == "out"))


def test_scatter_add_keeps_integers_exact(mx):
    assert_close(mx.scatter_add(int32([2**24, 5, 1]), int32([1, 0, 1])), int32([5, 2**24 + 1]))


@pytest.mark.parametrize("name", ["scatter_add", "scatter_mean", "scatter_max"])
def test_a_buffer_serves_several_steps(mx, name):
    src, out = torch.ones(1, 2, requires_grad=True), torch.empty(3, 2)
    for _ in range(2):
        getattr(mx, name)(src, int32([0]), out.zero_())[0].sum().backward()
    assert src.grad.tolist() == [[2, 2]]
    assert not out.requires_grad


def squared_distances(queries, points):
    return (queries[..., None, :] - points[..., None, :, :]).detach().square().sum(dim=-1)


def furthest(table, count):
    chosen = [0]
    while len(chosen) < count:
        chosen.append(max(range(len(table)), key=lambda point: min(table[row][point] for row in chosen)))
    return chosen


@pytest.mark.parametrize("count", [6, 23])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_furthest_point_sampling(mx, count, dtype):
    points, lopsided = tied(2, 19, 3).to(dtype), torch.randint(30, (2, 19, 19)).to(dtype)
    expected = [furthest(table, count) for table in squared_distances(points, points).tolist()]
    assert_close(mx.furthest_point_sampling(point_xyz=points, num_points=count), int32(expected))
    expected = [furthest(table, count) for table in lopsided.tolist()]
    assert_close(mx.furthest_point_sample_with_dist(lopsided, count), int32(expected))


def nearest(queries, points, k):
    """Distances and indices, `[B, M, k]`."""
    distances, order = squared_distances(queries, points).sort(stable=True)
    missing = (0, k - points.shape[1])  # a negative padding crops
    return torch.constant_pad_nd(distances.sqrt(), missing, math.inf), torch.constant_pad_nd(order, missing)


@pytest.mark.parametrize("k", [4, 120])
def test_knn(mx, k):
    points, centres = tied(2, 40, 3) * 2**17, tied(2, 7, 3) * 2**17  # beyond mmcv's 1e10
    expected = nearest(centres, points, k)[1].mT.int().contiguous()
    assert_close(mx.knn(k, points, centres), expected, check_stride=True)
    assert_close(mx.knn(k, points.mT.contiguous(), centres.mT.contiguous(), True), expected)
    assert_close(mx.knn(k, points.mT, transposed=True), nearest(points, points, k)[1].mT.int())


@pytest.mark.parametrize("num_sources", [2, 9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_three_nn(mx, num_sources, dtype):
    target = tied(2, 20, 3) * 128  # the squares overflow float16
    distances, order = nearest(target, target[:, :num_sources], 3)
    found = mx.three_nn(target.to(dtype), target[:, :num_sources].to(dtype))
    assert_close(found, (distances.to(dtype), order.int()))
    assert not found[0][:, :num_sources, 0].any()
    assert not found[0].requires_grad


@pytest.mark.parametrize(("columns", "r"), [(1, 1), (2, 3), (2, 0), (9, 8)])
def test_radius(mx, columns, r):
    x, y, ptr_x, ptr_y = tied(40, columns), tied(12, columns), (0, 25, 25, 30, 40), (0, 5, 7, 7, 12)
    table, pairs = squared_distances(y, x), []
    for x_span, y_span in zip(itertools.pairwise(ptr_x), itertools.pairwise(ptr_y), strict=True):
        for query in range(*y_span):
            pairs += [(query, point) for point in range(*x_span) if table[query, point] < r**2][:4]
    assert_close(mx.radius(x, y, int32(ptr_x), int32(ptr_y), r, 4), int32(pairs).view(-1, 2).T)


@pytest.mark.parametrize("nsample", [3, 35])
def test_cylinder_query(mx, nsample):
    centres, points, rot = variable(2, 6, 3), variable(2, 30, 3), torch.linalg.qr(variable(2, 6, 3, 3)).Q
    expected = torch.zeros(2, 6, nsample, dtype=torch.int32)
    for batch, centre in itertools.product(range(2), range(6)):
        local = [rot[batch, centre].T @ (point - centres[batch, centre]) for point in points[batch]]
        if hits := [row for row, q in enumerate(local) if -0.3 < q[0] < 0.9 and q[1:].norm() < 1.1]:
            expected[batch, centre] = int32((hits + hits[:1] * nsample)[:nsample])
    assert 0 < expected.any(dim=2).sum() < 12
    for matrices in rot, rot.flatten(2):
        assert_close(mx.cylinder_query(1.1, -0.3, 0.9, nsample, centres, points, matrices), expected)


def test_group_points_and_three_interpolate(mx):
    features, indices, weight = variable(2, 5, 7), torch.randint(7, (2, 4, 3)).int(), variable(2, 4, 3)

    def groups():
        return torch.stack([features[batch][:, indices[batch]] for batch in range(2)])

    assert_same(mx.group_points(features, indices), groups(), features)
    assert mx.group_points(features, indices).is_contiguous(memory_format=torch.channels_last)
    interpolated = mx.three_interpolate(features, indices, weight)
    assert interpolated.is_contiguous()
    assert torch.autograd.grad(interpolated.sum(), weight, allow_unused=True) == (None,)
    assert_same(interpolated, (groups() * weight[:, None]).sum(dim=3), features)


def test_assign_score_withk(mx):
    scores, points, centres = variable(2, 6, 4, 3), variable(2, 5, 3, 7), variable(2, 5, 3, 7)
    neighbours = torch.randint(5, (2, 6, 4))
    neighbours[0, 1, 2], neighbours[1, 2, 1], neighbours[1, 3, 3], neighbours[1, 4, 0] = 5, -3, 2**32, -1
    expected = torch.zeros(2, 7, 6, 4, dtype=torch.float64)
    for b, p, k in itertools.product(range(2), range(6), range(4)):
        if 0 <= neighbours[b, p, k] < 5:
            centre = centres[b, neighbours[b, p, 0]] if neighbours[b, p, 0] >= 0 else 0
            expected[b, :, p, k] = scores[b, p, k] @ (points[b, neighbours[b, p, k]] - centre)
    actual = mx.assign_score_withk(scores, points, centres, neighbours)
    assert actual.is_contiguous()
    assert_same(actual, expected, scores, points, centres)


def test_assign_score_withk_rounds_a_half_type_once(mx):
    points, centres = torch.tensor([[256, 1], [256, 0]], dtype=torch.bfloat16).view(2, 1, 1, 2, 1)
    result = mx.assign_score_withk(torch.ones(1, 1, 1, 2), points, centres, int32([[[0]]]))
    assert_close(result, torch.ones(1, 1, 1, 1, dtype=torch.bfloat16))


@pytest.mark.parametrize(("num_kernels", "mean"), [(1000, 0), (16, 1000)])
def test_assign_score_withk_keeps_the_digits_of_differences(mx, num_kernels, mean):
    """Each half of the cloud has its own mean, so no common offset would do."""
    offsets = torch.tensor([mean, -mean]).repeat_interleave(4)[:, None, None]
    inputs = [torch.rand(2, 2, 3, num_kernels), *(torch.rand(2, 2, 8, num_kernels, 5) + offsets)]
    neighbours = torch.randint(4, (2, 2, 3)) + torch.tensor([[0], [4]])
    scores, points, centres = (each.requires_grad_().double() for each in inputs)
    clouds = torch.arange(2)[:, None, None]
    differences = points[clouds, neighbours] - centres[clouds, neighbours[..., :1]]
    expected = torch.einsum("bpkm,bpkmo->bopk", scores, differences).float()
    assert_same(mx.assign_score_withk(*inputs, neighbours), expected, *inputs)


def test_assign_score_withk_maps_over_the_points_alone(mx):
    scores, centres, neighbours = variable(1, 2, 3, 4), variable(1, 5, 4, 6), torch.randint(5, (1, 2, 3))
    clouds = variable(3, 1, 5, 4, 6)
    assign = torch.vmap(mx.assign_score_withk, (None, 0, None, None))
    expected = [mx.assign_score_withk(scores, points, centres, neighbours) for points in clouds]
    assert_close(assign(scores, clouds, centres, neighbours), torch.stack(expected))


def test_assign_score_withk_never_forms_five_axes(mx):
    inputs = variable(1, 32, 16, 16), variable(1, 32, 16, 16), variable(1, 32, 16, 16)
    with torch.profiler.profile(profile_memory=True) as profile:
        mx.assign_score_withk(*inputs, torch.randint(32, (1, 32, 16))).sum().backward()
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) <= 4 * inputs[0].nbytes


def reals(*shape):
    return torch.zeros(shape)


def whole(*shape):
    return torch.zeros(shape, dtype=torch.int32)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("voxelization", (reals(0, 4), SIZE, RANGE), whole(0, 3)),
        ("voxelization", (reals(0, 4), SIZE, RANGE, 2, 9), (0, reals(0, 2, 4), whole(0, 3), whole(0))),
        ("dynamic_scatter", (reals(0, 4), whole(0, 3)), (reals(0, 4), whole(0, 3))),
        ("unique_voxel", (whole(0),), (0, *[whole(0)] * 4)),
        ("scatter_max", (reals(0, 4), whole(0)), (reals(0, 4), whole(0, 4))),
        ("scatter_max", (reals(2, 0), whole(2)), (reals(1, 0), whole(1, 0))),
        ("scatter_max", (reals(0), whole(0), reals(2) - 1), (reals(2) - 1, whole(2))),
        ("scatter_mean", (reals(0, 4), whole(0)), reals(0, 4)),
        ("scatter_mean", (reals(0, 4), whole(0), reals(2, 4) + 3), reals(2, 4) + 3),
        ("scatter_add", (reals(3, 0, 4), whole(3, 0), None, 1, 2), reals(3, 2, 4)),
        ("furthest_point_sampling", (reals(2, 0, 3), 4), whole(2, 4)),
        ("furthest_point_sampling", (reals(2, 5, 3), 0), whole(2, 0)),
        ("furthest_point_sample_with_dist", (reals(0, 5, 5), 4), whole(0, 4)),
        ("knn", (4, reals(2, 0, 3), reals(2, 5, 3)), whole(2, 4, 5)),
        ("three_nn", (reals(2, 0, 3), reals(2, 5, 3)), (reals(2, 0, 3), whole(2, 0, 3))),
        ("radius", (reals(0, 2), reals(0, 2), whole(1), whole(1), 1, 4), whole(2, 0)),
        ("cylinder_query", (1, 0, 1, 4, reals(2, 0, 3), reals(2, 5, 3), reals(2, 0, 9)), whole(2, 0, 4)),
        ("group_points", (reals(2, 4, 5), whole(2, 0, 3)), reals(2, 4, 0, 3)),
        ("three_interpolate", (reals(2, 0, 5), whole(2, 4, 3), reals(2, 4, 3)), reals(2, 0, 4)),
        ("assign_score_withk", (reals(2, 3, 0, 4), *reals(2, 2, 5, 4, 6), whole(2, 3, 0)), reals(2, 6, 3, 0)),
        ("assign_score_withk", (reals(2, 3, 1, 0), *reals(2, 2, 5, 0, 6), whole(2, 3, 1)), reals(2, 6, 3, 1)),
    ],
)
def test_empty_input(mx, name, arguments, expected):
    assert_close(getattr(mx, name)(*arguments), expected)


ROWS, CLOUDS, OFFSETS = reals(5, 3), reals(2, 5, 3), int32([0, 5])
PACONV = reals(2, 3, 4, 5), *reals(2, 2, 6, 5, 7), whole(2, 3, 4)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("voxelization", (CLOUDS, SIZE, RANGE), "points must be [N, F], got [2, 5, 3]"),
        ("Voxelization", (SIZE, RANGE, 2, (1, 2, 3)), "max_voxels must be one or two numbers"),
        ("dynamic_scatter", (ROWS, whole(4, 3)), "coors must be [N=5, D], got [4, 3]"),
        ("dynamic_scatter", (ROWS, whole(5, 3).long() + 2**31), "coors must be below 2^31"),
        ("dynamic_scatter", (ROWS, whole(5, 3), "min"), "reduce_type must be one of"),
        ("unique_voxel", (whole(5, 3),), "voxels must be [N]"),
        ("voxel_to_point", (whole(5).long(), [], [], "XYZ"), "voxels must be int32"),
        ("point_to_voxel", (CLOUDS, [], [], "XYZ"), "points must be [N, F]"),
        ("point_to_voxel", (ROWS, [1, 1, 0.5], [], "XYZ"), "coor_ranges must be of at most"),
        ("scatter_max", (whole(5), whole(5)), "updates must be floating point"),
        ("scatter_max", (ROWS, whole(5, 3)), "indices must be [5]"),
        ("scatter_max", (ROWS, whole(5) - 1), "indices must be at least 0, got -1"),
        ("scatter_max", (ROWS, whole(5) + 2, reals(2, 3)), "indices must be below the output's length 2"),
        ("scatter_max", (ROWS, whole(5), reals(2, 1)), "out must be [2, 3]"),
        ("scatter_add", (ROWS, whole(3)), "index must be of the leading sizes of src"),
        ("scatter_add", (ROWS, whole(5), None, 1), "dim must be one of the 1 axes of index"),
        ("scatter_add", (ROWS, whole(5), None, 0, -1), "dim_size must be at least 0"),
        ("scatter_add", (ROWS, whole(5), None, 0, 0), "index must be below the output's length 0"),
        ("scatter_mean", (ROWS, whole(5), reals(2, 1)), "out must be [2, 3]"),
        ("scatter_mean", (whole(5), whole(5)), "src must be floating point"),
        ("furthest_point_sampling", (ROWS, 2), "point_xyz must be [B, N, 3]"),
        ("knn", (2, CLOUDS, None, True), "xyz must be [B, 3, N]"),
        ("knn", (2, CLOUDS, CLOUDS[:1]), "center_xyz must be [B=2, M, 3]"),
        ("knn", (-1, CLOUDS), "k must be"),
        ("three_nn", (CLOUDS, ROWS), "source must be [B=2, M, 3]"),
        ("radius", (ROWS, ROWS, OFFSETS, int32([0, 2, 5]), 1, 2), "ptr_y must be [B+1=2]"),
        ("radius", (ROWS, ROWS, OFFSETS + 1, OFFSETS, 1, 2), "ptr_x must be offsets that rise from 0 to 5"),
        ("radius", (ROWS, ROWS, int32([0, 1, 5]), int32([0, 6, 5]), 1, 2), "ptr_y must be offsets"),
        ("cylinder_query", (1, 0, 1, 2, CLOUDS, CLOUDS, CLOUDS), "rot must be [B=2, M=5, 9]"),
        ("cylinder_query", (1, 1, 1, 2, CLOUDS, CLOUDS, reals(2, 5, 9)), "height_range must be"),
        ("group_points", (CLOUDS, whole(2, 4)), "indices must be [B=2, M, S]"),
        ("group_points", (CLOUDS, whole(2, 4, 1) + 3), "indices must be from -1 to 2"),
        ("three_interpolate", (CLOUDS, whole(2, 4, 3), CLOUDS), "weight must be [B=2, N=4, 3]"),
        ("assign_score_withk", (*PACONV[:3], whole(2, 4, 3)), "knn_idx must be [B=2, P=3, K=4]"),
        ("assign_score_withk", (PACONV[0], PACONV[1].int(), *PACONV[2:]), "point_features must be floating"),
        ("assign_score_withk", (*PACONV, "avg"), "aggregate must be 'sum'"),
    ],
)
def test_bad_arguments(mx, name, arguments, message):
    with pytest.raises(ValueError, match=re.escape(f"{name}: {message}")):
        getattr(mx if hasattr(mx, name) else mx._C, name)(*arguments)


def test_a_pointnet_stage_compiles_to_one_graph(mx):
    points, features, scores = variable(2, 20, 3), variable(2, 4, 20), variable(2, 6, 5, 2)

    def stage():
        chosen = mx.furthest_point_sampling(points, 6)
        centres = mx.group_points(points.mT, chosen[..., None])[..., 0].mT
        neighbours = mx.knn(5, points, centres).mT
        kernels = features.mT.unflatten(2, (2, 2))
        pooled = mx.assign_score_withk(scores, kernels, kernels, neighbours).sum(dim=3)
        distances, sources = mx.three_nn(points, centres)
        return mx.three_interpolate(pooled, sources, distances)

    assert_same(torch.compile(stage, fullgraph=True, backend="aot_eager")(), stage(), features, scores)
