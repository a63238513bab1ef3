"""The tables by hand, on huge grids, and for bad sites."""

import pytest
import torch
from harness import assert_identical

import driveops
from driveops import inverse_rules, reference, sparse_conv, strided_rules, submanifold_rules, transposed_rules
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.families.sparse import draw_sites

pytestmark = pytest.mark.usefixtures("variant")

GRID = (4, 5), 2
BAD_SITES = [
    ([1, 1, 2], r"distinct, got (\[1, 1, 2\]|one) again in row 2"),
    *(
        (site, r"within batch_size 2 and spatial_shape \[4, 5\], got (\[.+\]|another) in row 2")
        for site in ([2, 0, 0], [-1, 0, 0], [0, 4, 0], [0, 0, 5], [0, 1, -1], [0, 2**32, 0], [0, 0, -(2**63)])
    ),
]


def with_site(site):
    return torch.tensor([[1, 1, 2], [0, 3, 4], site, [1, 2, 2]])


def test_taps_are_numbered_as_in_a_dense_kernel():
    rules = submanifold_rules(torch.tensor([[0, 1, 1], [0, 0, 1], [0, 1, 2], [1, 1, 0]]), (2, 3), 2, 3)
    assert rules[:, 0].tolist() == [-1, 1, -1, -1, 0, 2, -1, -1, -1]
    assert rules[:, 3].tolist() == [-1, -1, -1, -1, 3, -1, -1, -1, -1]


def test_a_window_does_not_wrap_into_the_next_row_or_sample():
    corners = torch.tensor([[0, 0, 3], [0, 1, 0], [0, 3, 3], [1, 0, 0]])
    assert (submanifold_rules(corners, (4, 4), 2, 3) >= 0).sum() == 4


def test_strided_sites_ascend_and_skip_what_no_window_holds():
    coords, rules = strided_rules(torch.tensor([[1, 0], [0, 6], [0, 2], [0, 4], [0, 8]]), [9], 2, 2, stride=3)
    assert coords.tolist() == [[0, 1], [0, 2], [1, 0]]
    assert rules.tolist() == [[-1, 1, 0], [3, -1, -1]]


@pytest.mark.parametrize(
    "shape", [(2**15, 2**14, 2**13, 2**14), (2**20, 2**19, 2**18), (2**31 - 9, 2**28), (2**31 - 9,)], ids=str
)
def test_a_huge_grid_gives_the_rules_of_a_small_one(shape):
    small = draw_sites(20, 3, *[7] * len(shape))
    origin = torch.tensor([0, *((size - 8) // 2 * 2 for size in shape)])
    grids = ([size - start for size, start in zip(shape, origin[1:].tolist(), strict=True)], 3), (shape, 3)
    assert_identical(
        submanifold_rules(small + origin, *grids[1], 3, 2),
        reference.submanifold_rules(small, *grids[0], 3, 2),
    )
    coords, rules = strided_rules(small + origin, *grids[1], 2, 2)
    assert_identical((coords - (origin // 2).int(), rules), reference.strided_rules(small, *grids[0], 2, 2))


@pytest.mark.parametrize(
    "shape", [(2**13,) * 4, (2**19, 2**18, 2**17), (2**30 - 2, 2**27), (2**30 - 2,)], ids=str
)
def test_a_huge_grid_gives_the_transposed_rules_of_a_small_one(shape):
    small, origin = draw_sites(20, 3, *[7] * len(shape)), torch.tensor([0, *(size - 7 for size in shape)])
    coords, rules = transposed_rules(small + origin, shape, 3, 3, 2)
    expected = reference.transposed_rules(small, [7] * len(shape), 3, 3, 2)
    assert_identical((coords - (origin * 2).int(), rules), expected)


@pytest.mark.parametrize(("kernel_size", "dilation"), [(1, 1), (3, 1), (2, 2), (3, 2)])
def test_transposed_windows_that_overlap_touch_or_leave_gaps(kernel_size, dilation):
    """The CPU merges only those that overlap. Both ends of each axis are cropped."""
    sites, reach = draw_sites(25, 2, 4, 6), (kernel_size - 1) * dilation
    for stride in range(max(reach, 1), reach + 3):
        arguments = sites, (4, 6), 2, kernel_size, stride, 1, dilation
        assert_identical(
            transposed_rules(*arguments, output_padding=-1),
            reference.transposed_rules(*arguments, output_padding=-1),
        )


@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
def test_threads_share_out_windows_that_do_not_overlap():
    """Lines are short and cropped at both ends, so many tasks start at a site that lacks an output."""
    arguments = draw_sites(15000, 2, 4000, 3), (4000, 3), 2, (1, 3), (1, 3), (0, 1)
    assert_identical(transposed_rules(*arguments), reference.transposed_rules(*arguments))


@pytest.mark.host_memory
def test_memory_follows_the_sites():
    coords, shape = draw_sites(1000, 2, 30, 30, 30), [2**19] * 3
    assert scratch_bytes(lambda: [submanifold_rules(coords, shape, 2, 3)]) < 64 * len(coords)
    assert scratch_bytes(lambda: strided_rules(coords, shape, 2, 3, 2, 1)) < 400 * len(coords)
    assert scratch_bytes(lambda: transposed_rules(coords, [2**18] * 3, 2, 3, 2, 1)) < 27 * 48 * len(coords)


@pytest.mark.parametrize(("site", "message"), BAD_SITES)
@pytest.mark.parametrize("operator", ["strided_rules", "transposed_rules"])
def test_bad_sites_raise_for_a_strided_layer(operator, site, message):
    with pytest.raises(ValueError, match=f"^{operator}: coords must be {message}$"):
        getattr(driveops, operator)(with_site(site), *GRID, 1, stride=4)  # though no window may hold them


@pytest.mark.cpu
@pytest.mark.parametrize(("site", "message"), BAD_SITES)
def test_bad_sites_raise_for_a_submanifold(site, message):
    with pytest.raises(ValueError, match=f"^submanifold_rules: coords must be {message}$"):
        submanifold_rules(with_site(site), *GRID, 3)


@pytest.mark.cuda
@pytest.mark.parametrize("site", [site for site, _ in BAD_SITES])
def test_on_cuda_bad_sites_of_a_submanifold_give_nan(site):
    output = sparse_conv(torch.ones(4, 1), submanifold_rules(with_site(site), *GRID, 3), torch.ones(1, 9, 1))
    is_repeat = site == [1, 1, 2]
    assert output.isnan().flatten().tolist() == [is_repeat, False, True, is_repeat]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"spatial_shape": (4, 5, 6)}, r"coords must be \[N, 4\], got \[0, 3\]"),
        ({"spatial_shape": (1,) * 5}, "spatial_shape must be 1 to 4 integers"),
        ({"spatial_shape": (4, -1)}, "spatial_shape must be 2 integers, each from 0"),
        ({"spatial_shape": (2**31 - 1, 5), "padding": 1}, "spatial_shape must be under 2.31 a side"),
        ({"spatial_shape": (2**30, 2**30), "batch_size": 5}, "of at most 62 bits with batch_size"),
        ({"batch_size": -1}, "batch_size must be from 0"),
        ({"kernel_size": (3, 3, 3)}, "kernel_size must be 2 integers"),
        ({"kernel_size": 0}, "kernel_size must be 2 integers, each from 1"),
        ({"kernel_size": 200}, r"kernel_size must be of at most 2.15 taps, got \[200, 200\]"),
        ({"dilation": 2}, r"kernel_size must be within spatial_shape \[4, 5\] and its padding"),
        ({"dilation": 0}, "dilation must be 2 integers, each from 1"),
        ({"capacity": 0}, "capacity must be from 1 to"),
        ({"stride": 0}, "stride must be 2 integers, each from 1"),
        ({"padding": -1}, "padding must be 2 integers, each from 0"),
    ],
)
def test_bad_arguments(changes, message):
    arguments = {
        "coords": torch.zeros(0, 3).int(),
        "spatial_shape": (4, 5),
        "batch_size": 1,
        "kernel_size": 3,
    }
    with pytest.raises(ValueError, match=message):
        strided_rules(**arguments | changes)


def test_strided_rules_refuse_vmap_where_the_sizes_differ():
    clouds = torch.tensor([[[0, 0], [0, 1]], [[0, 0], [0, 2]]])
    with pytest.raises(RuntimeError, match="equal size"):
        torch.vmap(lambda coords: strided_rules(coords, [4], 1, 2, 2))(clouds)


def passes(operator, rules):
    """The output for three rows of ones, and then the gradient of those."""
    features = torch.ones(3, 1, requires_grad=True)
    weight = [torch.ones(1, len(rules), 1)] if operator == "sparse_conv" else []
    output = getattr(driveops, operator)(features, torch.tensor(rules), *weight)
    yield output.flatten()
    yield torch.autograd.grad(output.sum(), features)[0].flatten()


@pytest.mark.cpu
@pytest.mark.parametrize("operator", ["sparse_conv", "sparse_max_pool", "sparse_avg_pool"])
def test_bad_rules_raise(operator):
    for entry, fact in (3, "3"), (2**32, "2147483647 or more"):
        with pytest.raises(ValueError, match=f"^{operator}: rules must be below .+ rows, 3, got {fact}$"):
            next(passes(operator, [[0, entry]]))
    with pytest.raises(ValueError, match="no tap names a row twice, got a repeat in tap 1"):
        list(passes(operator, [[0, 1], [2, 2]]))
    with pytest.raises(ValueError, match="inverse_rules: rules must be below"):
        inverse_rules(torch.tensor([[0]]), 0)


@pytest.mark.cuda
@pytest.mark.parametrize("operator", ["sparse_conv", "sparse_max_pool", "sparse_avg_pool"])
def test_on_cuda_bad_rules_give_nan(operator):
    for entry in 3, 2**32:
        output, gradient = passes(operator, [[0, entry]])
        assert output.isnan().tolist() == [False, True]
        assert gradient.isnan().any()
    output, gradient = passes(operator, [[0, 1], [2, 2]])
    assert output.isfinite().all()
    assert gradient.isnan().tolist() == [False, False, True]
    weight = torch.ones(1, 2, 1, requires_grad=True)
    sparse_conv(torch.ones(3, 1), torch.tensor([[0, 1], [2, 3]]), weight).sum().backward()
    assert weight.grad.isnan().flatten().tolist() == [False, True]
