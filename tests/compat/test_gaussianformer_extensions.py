"""GaussianFormer's extensions against dense oracles, and the patches that start its clone."""

import importlib
import math
import sys

import pytest
import torch
from torch.nn import functional as F

import driveops.compat
from driveops import reference

PACKAGES = {
    "local_aggregate": "localagg",
    "local_aggregate_prob": "localagg_prob",
    "local_aggregate_prob_fast": "localagg_prob_fast",
}
GRID, GAUSSIANS, CLASSES = (9, 6, 5), 7, 4
LAYOUTS = ["raster", "some", "shared", "none"]


@pytest.fixture
def head(write):
    """Imports the head of a clone that has its wrappers, and nothing compiled."""
    for package, folder in PACKAGES.items():
        write(f"model/head/{folder}/{package}/__init__.py", "from . import _C")
        write(f"model/head/{folder}/debug.py")
    write("model/head/gaussian_head.py")
    driveops.compat.install(only="gaussianformer")
    yield importlib.import_module("model.head.gaussian_head")
    for name in [name for name in sys.modules if name.partition(".")[0] in PACKAGES]:
        del sys.modules[name]


def draw_inputs(layout, radii_per_axis):
    """The forward pass's tensors, by name. The voxels are 0.5 m, and some have no Gaussian."""
    voxels = torch.ones(GRID).nonzero()
    chosen = {
        "raster": torch.arange(len(voxels)),
        "some": torch.randperm(len(voxels))[:100],
        "shared": torch.randint(len(voxels), (400,)),
        "none": torch.arange(0),
    }[layout]
    means = torch.rand(GAUSSIANS, 3, dtype=torch.float64) * torch.tensor(GRID) / 2
    factors = torch.randn(GAUSSIANS, 3, 3, dtype=torch.float64) / 2
    return {
        "pts": (voxels[chosen] + torch.rand(len(chosen), 3, dtype=torch.float64)) / 2,
        "points_int": voxels[chosen].int(),
        "means": means,
        "means_int": (2 * means).int(),
        "opacities": torch.rand(GAUSSIANS, dtype=torch.float64),
        "semantics": torch.randn(GAUSSIANS, CLASSES, dtype=torch.float64),
        "radii": torch.randint(1, 3, (GAUSSIANS, 3) if radii_per_axis else (GAUSSIANS,)).int(),
        "inverses": (factors @ factors.mT + torch.eye(3))[:, [0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]],
    }


def dense_weights(pts, points_int, means, means_int, radii, inverses, **_):
    """[N, G], and the precisions' determinants."""
    xx, yy, zz, xy, yz, xz = inverses.unbind(dim=1)
    precisions = torch.stack([xx, xy, xz, xy, yy, yz, xz, yz, zz], dim=1).view(-1, 3, 3)
    offsets = pts[:, None] - means
    near = ((points_int[:, None] - means_int).abs() <= radii.view(GAUSSIANS, -1)).all(dim=2)
    return near * torch.einsum("ngi,gij,ngj->ng", offsets, precisions, offsets).div(
        -2
    ).exp(), precisions.det()


def as_passed(inputs):
    return {
        name: each.detach().float() if each.is_floating_point() else each for name, each in inputs.items()
    }


def leaves_of(inputs):
    return [inputs[name].requires_grad_() for name in ("means", "opacities", "semantics", "inverses")]


def saved_inputs(passed):
    return [passed[name] for name in ("means", "pts", "points_int", "inverses", "opacities", "semantics")]


def assert_matches(actual, expected):
    torch.testing.assert_close(
        list(actual), [each.detach().float() for each in expected], rtol=1e-4, atol=1e-4
    )


@pytest.mark.usefixtures("head")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_local_aggregate(layout):
    extension, inputs = importlib.import_module("local_aggregate")._C, draw_inputs(layout, False)
    leaves, passed = leaves_of(inputs), as_passed(inputs)
    weights, _ = dense_weights(**inputs)
    expected = weights * inputs["opacities"] @ inputs["semantics"]
    count, logits, *buffers = extension.local_aggregate(*passed.values(), *GRID)
    assert_matches([logits], [expected])
    assert layout != "raster" or count == weights.count_nonzero()

    upstream = torch.randn_like(logits)
    gradients = extension.local_aggregate_backward(*buffers, *GRID, count, *saved_inputs(passed), upstream)
    assert_matches(gradients, torch.autograd.grad(expected, leaves, upstream.double()))


@pytest.mark.usefixtures("head")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("package", ["local_aggregate_prob", "local_aggregate_prob_fast"])
def test_local_aggregate_prob(package, layout):
    extension, inputs = importlib.import_module(package)._C, draw_inputs(layout, package.endswith("fast"))
    inputs["opacities"][0] = 1e-10  # under the threshold, and yet not 0
    leaves, passed = leaves_of(inputs), as_passed(inputs)
    weights, determinants = dense_weights(**inputs)
    densities = weights * inputs["opacities"] * determinants.sqrt() / (2 * math.pi) ** 1.5
    probability = densities.sum(dim=1, keepdim=True)
    is_likely = probability > 1e-9
    assert layout != "raster" or (is_likely.any() and probability[~is_likely].any())
    mixed = densities @ inputs["semantics"] / probability.clamp(min=1e-9)
    expected = (
        torch.where(is_likely, mixed, torch.tensor([1 / 3, 1 / 3, 1 / 3, 0])),
        1 - (1 - weights).prod(dim=1),
        weights.sum(dim=1),
    )
    count, *rest = extension.local_aggregate(*passed.values(), *GRID)
    results, buffers = rest[:4], rest[4:]
    assert_matches(results, [*expected, probability[:, 0]])

    upstream = [torch.randn_like(result) for result in results[:3]]
    gradients = extension.local_aggregate_backward(
        *buffers, *GRID, count, *saved_inputs(passed), *results, *upstream
    )
    assert_matches(gradients, torch.autograd.grad(expected, leaves, [each.double() for each in upstream]))


@pytest.mark.usefixtures("head")
@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        (
            "points_int",
            lambda each: each + 1,
            r"points_int must be in a grid of \[9, 6, 5\], got \[1, 1, 5\]",
        ),
        ("points_int", lambda each: each - 1, r"points_int must be in a grid of .*, got \[-1, -1, -1\]"),
        ("points_int", lambda each: each[1:], r"points_int must be \[N=270, 3\]"),
        ("radii", lambda each: each[:1], r"radii must be \[G=7\], got \[1\]"),
        ("inverses", lambda each: each.repeat(1, 2), r"inverses must be \[G=7, 6\]"),
    ],
)
def test_bad_arguments_are_refused(package, name, spoil, message):
    passed = as_passed(draw_inputs("raster", False))
    with pytest.raises(ValueError, match=f"^local_aggregate: {message}"):
        importlib.import_module(package)._C.local_aggregate(
            *(passed | {name: spoil(passed[name])}).values(), *GRID
        )


@pytest.mark.usefixtures("head")
def test_an_installed_wrapper_comes_first_and_gets_our_extension(write):
    write("local_aggregate/__init__.py", "from . import _C\nIS_INSTALLED = True")
    write("local_aggregate/_C.py", "raise ImportError('built for another torch')")
    wrapper = importlib.import_module("local_aggregate")
    assert wrapper.IS_INSTALLED
    inputs = draw_inputs("raster", False)
    logits = wrapper._C.local_aggregate(*as_passed(inputs).values(), *GRID)[1]
    assert_matches([logits], [dense_weights(**inputs)[0] * inputs["opacities"] @ inputs["semantics"]])


@pytest.mark.usefixtures("head")
def test_nothing_else_in_the_wrappers_folders_is_found():
    assert importlib.util.find_spec("debug") is None
    assert "model.head.gaussian_head" in driveops.compat.report()


def test_a_clone_without_the_wrappers_gets_none(write):
    write("model/head/gaussian_head.py")
    driveops.compat.install()
    importlib.import_module("model.head.gaussian_head")
    with pytest.raises(ModuleNotFoundError, match="local_aggregate"):
        importlib.import_module("local_aggregate")


def test_the_lifter_samples_each_stacked_cloud(write):
    write("model/lifter/gaussian_lifter_v2.py")
    driveops.compat.install()
    lifter, points = importlib.import_module("model.lifter.gaussian_lifter_v2"), torch.rand(50, 3)
    samples = lifter.farthest_point_sampling(
        points, torch.tensor([20, 50]).int(), torch.tensor([4, 11]).int()
    )
    first, second = (reference.furthest_point_sample(*each) for each in [(points[:20], 4), (points[20:], 7)])
    torch.testing.assert_close(samples, torch.cat([first, second + 20]).int())


def test_the_lifter_keeps_an_installed_sampler(write):
    write("model/lifter/gaussian_lifter_v2.py", "farthest_point_sampling = 'of pointops'")
    driveops.compat.install()
    assert importlib.import_module("model.lifter.gaussian_lifter_v2").farthest_point_sampling == "of pointops"


@pytest.fixture
def aggregation(write):
    write("model/ops/__init__.py", "from . import deformable_aggregation_ext")
    driveops.compat.install()
    return importlib.import_module("model.ops").deformable_aggregation_ext


def draw_aggregation():
    """Three cameras of two levels. Some locations are outside the image."""
    features, locations, weights = (
        torch.rand(size, dtype=torch.float64) for size in [(2, 3, 19, 6), (2, 8, 3, 2), (2, 8, 3, 2, 2)]
    )
    return (
        features,
        torch.tensor([[3, 5], [2, 2]]).int(),
        torch.tensor([0, 15]).int(),
        locations * 1.4 - 0.2,
        weights,
    )


def test_deformable_aggregation(aggregation):
    features, shapes, starts, locations, weights = draw_aggregation()
    leaves = [each.requires_grad_() for each in (features, locations, weights)]
    in_view = ((locations > 0) & (locations < 1)).all(dim=-1, keepdim=True)
    expected = 0
    for level, rows in enumerate(features.split([15, 4], dim=2)):
        maps = rows.flatten(0, 1).mT.unflatten(2, shapes[level].tolist())
        grid = 2 * locations.transpose(1, 2).flatten(0, 1)[:, None] - 1
        samples = F.grid_sample(maps, grid, align_corners=False).view(2, 3, 2, 3, 8)
        expected += torch.einsum("bkgca,bakg->bagc", samples, weights[:, :, :, level] * in_view).flatten(2)

    floats = [leaf.detach().float() for leaf in leaves]
    inputs = floats[0], shapes, starts, *floats[1:]
    assert_matches([aggregation.deformable_aggregation_forward(*inputs)], [expected])
    upstream, gradients = torch.randn_like(expected), [torch.zeros_like(each) for each in floats]
    aggregation.deformable_aggregation_backward(*inputs, upstream.float(), *gradients)
    assert_matches(gradients, torch.autograd.grad(expected, leaves, upstream))


def test_a_map_may_not_reach_into_the_next_camera(aggregation):
    features, shapes, starts, locations, weights = draw_aggregation()
    with pytest.raises(ValueError, match="level_start_index"):
        aggregation.deformable_aggregation_forward(features, shapes, starts + 1, locations, weights)
    with pytest.raises(ValueError, match=r"sampling_location must be \[B=2, A, K=3, 2\]"):
        aggregation.deformable_aggregation_forward(features, shapes, starts, locations[:, :, :2], weights)
