"""Whole encoders against spconv 2, from the same weights."""

import itertools
from pathlib import Path

import pytest
import torch
from harness import upstream_like

import driveops
from driveops.cli.frames import read_frame, street_scene
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.workloads import encoders
from driveops_testing.workloads.sparse import from_spconv, voxels_of

pytestmark = [pytest.mark.mmcv, pytest.mark.cpu, pytest.mark.filterwarnings("ignore:Using a non-tuple")]


@pytest.fixture(autouse=True)
def spconv():
    """On more than one thread its results are wrong by a tenth, and differ from run to run."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield from_spconv(lambda library: library)
    torch.set_num_threads(before)


def sweep_of(name):
    frames = Path(__file__).parents[3] / "shared/frames"
    return street_scene().points[::32] if name == "generated" else read_frame(frames / name).points


def assert_near(actual, expected, tolerance):
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()
    assert expected.any()


@pytest.mark.parametrize(
    ("model", "frame"),
    [
        ("second", "generated"),
        ("centerpoint", "generated"),
        pytest.param("second", "kitti", marks=pytest.mark.frames),
    ],
)
def test_an_encoder_equals_spconvs_in_less_memory(spconv, model, frame, monkeypatch):
    inputs, parameters = voxels_of(model, sweep_of(frame)), list(encoders.draw_parameters(model))
    ours, theirs = (encoders.in_library(model, library) for library in (driveops.sparse, spconv))
    assert_near(ours(*inputs, *parameters), theirs(*inputs, *parameters), 1e-5)
    assert scratch_bytes(lambda: [ours(*inputs, *parameters)]) < scratch_bytes(
        lambda: [theirs(*inputs, *parameters)]
    )

    def train(encode):
        grid = encode(*inputs, *(parameter.requires_grad_() for parameter in parameters))
        return grid, *torch.autograd.grad(grid, parameters, upstream_like(grid))

    # A ReLU's gradient jumps where two right answers lie on either side of 0.
    monkeypatch.setattr(torch.Tensor, "relu_", lambda rows: torch.nn.functional.softplus(rows))
    for actual, expected in zip(train(ours), train(theirs), strict=True):
        assert_near(actual, expected, 1e-3)


def test_a_u_net_loads_spconvs_state_dict_and_equals_it(spconv):
    def build(library):
        return library.SparseSequential(
            library.SubMConv3d(4, 8, (1, 3, 3), dilation=2, indice_key="first"),
            library.SparseConv3d(8, 6, 3, 2, 1, indice_key="down"),
            library.SparseInverseConv3d(6, 5, 3, "down"),
            torch.nn.ReLU(),
            library.SparseMaxPool3d(2),
        )

    ours, theirs = build(driveops.sparse), build(spconv)
    ours.load_state_dict(theirs.state_dict())
    coords = torch.rand(2, 6, 9, 11).gt(0.8).nonzero().int().contiguous()
    inputs = torch.randn(len(coords), 4), coords, [6, 9, 11], 2
    assert_near(
        ours(driveops.sparse.SparseConvTensor(*inputs)).dense(),
        theirs(spconv.SparseConvTensor(*inputs)).dense(),
        1e-5,
    )


def special_cases():
    """Where spconv's code branches: one tap, a stride of 1, and equal widths."""
    for axes, channels, kernel_size in itertools.product("1234", [(4, 6), (5, 5), (1, 3)], [1, 3]):
        for name, options in (
            ("SubMConv", {"dilation": 2}),
            ("SparseConv", {}),
            ("SparseConv", {"stride": 2}),
            ("SparseConvTranspose", {}),
            ("SparseConvTranspose", {"stride": 2, "padding": 1}),
        ):
            yield f"{name}{axes}d", (*channels, kernel_size), options


@pytest.mark.parametrize(("name", "sizes", "options"), list(special_cases()), ids=str)
def test_a_checkpoint_gives_the_same_or_is_refused_both_ways(spconv, name, sizes, options):
    ours, theirs = (getattr(library, name)(*sizes, **options) for library in (driveops.sparse, spconv))
    shape = [4, 6, 9, 21][-ours.ndim :]
    coords = torch.rand(2, *shape).gt(0.7).nonzero().int().contiguous()
    inputs = torch.randn(len(coords), sizes[0]), coords, shape, 2

    def assert_alike():
        expected = theirs(spconv.SparseConvTensor(*inputs)).dense()
        assert_near(ours(driveops.sparse.SparseConvTensor(*inputs)).dense(), expected, 1e-5)

    is_pointwise = sizes[0] > 1 and sizes[2] == 1 and "stride" not in options
    for target, source, conversion in (
        (ours, theirs, {"layout": "spconv2"}),
        (theirs, ours, {"to": "spconv2"}),
    ):
        source.reset_parameters()
        if is_pointwise:
            with pytest.raises(
                (ValueError, RuntimeError), match=r"convert_weights|Unexpected key.+saved_by_driveops"
            ):
                target.load_state_dict(source.state_dict())
        else:
            target.load_state_dict(source.state_dict())
            assert_alike()
        source.reset_parameters()
        target.load_state_dict(driveops.sparse.convert_weights(ours, source.state_dict(), **conversion))
        assert_alike()


def assert_same_rows(ours, theirs, spconv, shape):
    coords = torch.rand(2, *shape).gt(0.7).nonzero().int().contiguous()
    inputs = torch.randn(len(coords), 4), coords, shape, 2
    actual, expected = (
        ours(driveops.sparse.SparseConvTensor(*inputs)),
        theirs(spconv.SparseConvTensor(*inputs)),
    )
    assert actual.spatial_shape == list(expected.spatial_shape)
    assert len(actual.indices) == len(expected.indices)
    assert_near(actual.dense(), expected.dense(), 1e-5)


@pytest.mark.parametrize("axes", [1, 2, 3, 4])
def test_pools_and_inverse_layers_equal_spconvs_on_any_axes(spconv, axes):
    """Its average and global pools need a GPU."""

    def build(library):
        def layer(kind, *arguments, **keywords):
            return getattr(library, f"{kind}{axes}d")(*arguments, **keywords)

        return library.SparseSequential(
            layer("SparseConvTranspose", 4, 5, 2, 2, indice_key="up"),
            torch.nn.ReLU(),
            layer("SparseMaxPool", 3, 2, 1, indice_key="down"),
            layer("SparseInverseConv", 5, 6, 3, "down"),
            layer("SparseInverseConv", 6, 3, 2, "up"),
        )

    ours, theirs = build(driveops.sparse), build(spconv)
    ours.load_state_dict(theirs.state_dict())
    assert_same_rows(ours, theirs, spconv, [3, 4, 5, 17][-axes:])


def test_spconv_crops_a_dilated_transposed_layer(spconv):
    window = (3, 2), 2, 1, (2, 3)
    theirs = spconv.SparseConvTranspose2d(4, 5, *window)
    with pytest.raises(
        ValueError, match=r"crops a dilated transposed layer, as an output_padding of \(-2, -2\)"
    ):
        driveops.sparse.convert_weights(
            driveops.sparse.SparseConvTranspose2d(4, 5, *window), theirs.state_dict(), layout="spconv2"
        )
    ours = driveops.sparse.SparseConvTranspose2d(4, 5, *window, output_padding=-2)
    ours.load_state_dict(driveops.sparse.convert_weights(ours, theirs.state_dict(), layout="spconv2"))
    assert_same_rows(ours, theirs, spconv, [6, 9])
