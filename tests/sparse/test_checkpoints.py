"""No checkpoint loads with another library's meaning. test_spconv.py compares with the real spconv."""

import copy
import io
import itertools

import pytest
import torch
from harness import assert_identical
from torch import nn
from torch.nn.utils import parametrizations, prune

from driveops import sparse
from driveops.sparse import SparseConv3d, SparseInverseConv3d, SparseSequential, SubMConv3d, convert_weights
from driveops_testing.families.sparse import draw_sites

pytestmark = pytest.mark.cpu


def unet():
    return SparseSequential(
        SubMConv3d(2, 4, 3, bias=False),
        nn.BatchNorm1d(4),
        SubMConv3d(4, 4, 3),
        SparseConv3d(4, 5, 3, 2, 1, indice_key="down"),
        SparseSequential(SubMConv3d(5, 5, 3)),
        SparseInverseConv3d(5, 4, 3, "down"),
    )


# From the dense weight [O, C, z, y, x].
SAVED_AXES = {
    "KCO": (2, 3, 4, 1, 0),
    "KOC": (2, 3, 4, 0, 1),
    "OKC": (0, 2, 3, 4, 1),
    "OCK": (0, 1, 2, 3, 4),
}


def saved_as(layout, model):
    state = copy.deepcopy(model.state_dict())
    for key, weight in state.items():
        if weight.ndim == 5:
            state[key] = weight.movedim(-1, 1).permute(SAVED_AXES[layout]).contiguous()
    return state


@pytest.mark.parametrize("layout", SAVED_AXES)
def test_a_checkpoint_of_each_layout_loads(layout):
    """Its square layers alone would not show the layout."""
    model, other = unet(), unet()
    saved = saved_as(layout, model)
    for named in None, layout:
        converted = convert_weights(other, saved, layout=named)
        assert converted._metadata == saved._metadata
        other.load_state_dict(converted)
        assert_identical(other.state_dict(), model.state_dict())
    assert_identical(saved, saved_as(layout, model))


def test_a_layout_is_never_guessed():
    layer = SubMConv3d(4, 4, 3)
    with pytest.raises(ValueError, match=r"layout must be named where the shapes fit \['KOC', 'KCO'\]"):
        convert_weights(layer, saved_as("KCO", layer))
    for layout in "KCO", "KOC":
        assert_identical(convert_weights(layer, saved_as(layout, layer), layout=layout), layer.state_dict())
    with pytest.raises(
        RuntimeError, match=r"another library's layout: see driveops\.sparse\.convert_weights"
    ):
        layer.load_state_dict(saved_as("KCO", layer))


def test_a_checkpoint_that_does_not_fit_is_named():
    model = unet()
    saved = saved_as("KCO", model)
    with pytest.raises(
        ValueError, match=r"0.weight must be \[4, 2, 3, 3, 3\] \(OCK\), got \[3, 3, 3, 2, 4\]"
    ):
        convert_weights(model, saved, layout="OCK")
    with pytest.raises(ValueError, match=r"keys such as '0.weight', got \['state_dict'\]"):
        convert_weights(model, {"state_dict": saved})
    with pytest.raises(ValueError, match="layout must be one of"):
        convert_weights(model, saved, layout="spconv")
    with pytest.raises(ValueError, match="to must be one of"):
        convert_weights(model, saved, to="KCO")


def pointwise_model(name, num_axes, channels):
    """Its last layer has one tap. An inverse layer comes after one that has a single channel."""
    layer = getattr(sparse, f"{name}{num_axes}d")(*channels, 1, indice_key="key", bias=False)
    if name != "SparseInverseConv":
        return SparseSequential(layer=layer)
    first = getattr(sparse, f"SparseConv{num_axes}d")(1, channels[0], 1, indice_key="key", bias=False)
    return SparseSequential(first=first, layer=layer)


def matrix_of(model):
    """`[C, O]`, by running the last layer on sites that each have one channel."""
    layer, count = model.layer, model.layer.in_channels
    grid = [4] * layer.ndim
    input = sparse.SparseConvTensor(torch.ones(count, 1), draw_sites(count, 1, *grid), grid, 1)
    return layer(model[:-1](input).replace_feature(torch.eye(count))).features


def as_in_0_1_0(model):
    return {name: parameter.detach().clone() for name, parameter in model.named_parameters()}


@pytest.mark.parametrize(
    ("name", "num_axes", "channels"),
    list(itertools.product(["SubMConv", "SparseConv", "SparseInverseConv"], [2, 3], [(4, 6), (5, 5)])),
)
def test_a_pointwise_weight_loads_only_with_the_meaning_of_its_library(name, num_axes, channels):
    model, (inputs, outputs) = pointwise_model(name, num_axes, channels), channels
    saved = as_in_0_1_0(model)
    weight = saved["layer.weight"]
    for state in saved, model.state_dict() | saved:  # which has the model's own mark
        for strict in True, False:
            with pytest.raises(
                ValueError, match=r"layer.weight has a kernel of 1.+convert_weights.+'spconv2'"
            ):
                model.load_state_dict(state, strict=strict)
    for layout in None, "OKC":
        with pytest.raises(ValueError, match=r"means different things to \['driveops', 'spconv2'\]"):
            convert_weights(model, saved, layout=layout)

    meanings = {"driveops": weight.view(outputs, inputs).T, "spconv2": weight.view(inputs, outputs)}
    for layout, expected in meanings.items():
        model.load_state_dict(convert_weights(model, saved, layout=layout))
        assert_identical(matrix_of(model), expected)
    assert_identical(convert_weights(model, model.state_dict(), to="spconv2")["layer.weight"], weight)

    native = {key: value.reshape(*[1] * num_axes, len(value), -1) for key, value in saved.items()}
    model.load_state_dict(convert_weights(model, native, layout="KOC"))
    assert_identical(matrix_of(model), meanings["spconv2"])


@pytest.mark.parametrize(
    "layer",
    [SubMConv3d(1, 4, 1), SubMConv3d(4, 1, 1), SparseConv3d(4, 6, 1, 2), SubMConv3d(4, 6, (1, 1, 3))],
    ids=str,
)
def test_a_weight_with_one_meaning_is_saved_and_loaded_as_it_is(layer):
    saved, twin = as_in_0_1_0(layer), copy.deepcopy(layer)
    twin.reset_parameters()
    twin.load_state_dict(saved)
    assert_identical(dict(twin.state_dict()), saved)
    assert_identical(convert_weights(twin, saved, layout="OKC"), saved)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("route", ["as it is", "plain", "file", "converted", "parameters", "merged"])
def test_our_own_files_load_however_they_were_kept(route, assign):
    model, twin = (pointwise_model("SubMConv", 3, (5, 5)) for _ in range(2))
    saved, file = model.state_dict(), io.BytesIO()
    torch.save(saved, file)
    kept = {
        "as it is": saved,
        "plain": {key: value.clone() for key, value in saved.items()},
        "file": torch.load(io.BytesIO(file.getvalue())),
        "parameters": model.state_dict(keep_vars=True),
        "merged": twin.state_dict() | saved,
        "converted": convert_weights(twin, saved),
    }[route]
    twin.load_state_dict(kept, assign=assign)
    assert_identical(twin.layer.weight, model.layer.weight)


def test_a_state_dict_is_a_view_for_averages_and_functional_calls():
    layer, other = SubMConv3d(4, 6, 1), SubMConv3d(4, 6, 1)
    input = sparse.SparseConvTensor(torch.randn(9, 4), draw_sites(9, 1, 4, 4, 4), [4] * 3, 1)
    expected = other(input).features
    assert_identical(torch.func.functional_call(layer, other.state_dict(), (input,)).features, expected)
    for key, value in layer.state_dict().items():
        value.copy_(other.state_dict()[key])
    assert_identical(layer(input).features, expected)


@pytest.mark.parametrize(
    "derive", [lambda layer: prune.identity(layer, "weight"), parametrizations.weight_norm]
)
def test_a_pruned_or_parametrized_weight_needs_the_mark_too(derive):
    layer, twin = derive(SubMConv3d(4, 6, 1)), derive(SubMConv3d(4, 6, 1))
    unmarked = {key: value for key, value in layer.state_dict().items() if key != "saved_by_driveops"}
    with pytest.raises(ValueError, match="has a kernel of 1"):
        twin.load_state_dict(unmarked)
    with pytest.raises(ValueError, match="weight must be plain"):
        convert_weights(twin, unmarked, layout="spconv2")
    twin.load_state_dict(convert_weights(twin, unmarked, layout="driveops"))
    assert_identical(dict(twin.state_dict()), dict(layer.state_dict()))


def keyed(*kernel_sizes):
    return [SubMConv3d(2, 4, size, indice_key="key") for size in kernel_sizes]


SHARED = "runs it on the rules of 0.weight"
# Each model, and why the libraries that compute it differently are refused.
DIFFERENCES = [
    (
        [SubMConv3d(2, 4, 3, dilation=(1, 2, 1))],
        {"mmcv": "off its centre", "mx_driving": "ignores its dilation"},
    ),
    ([SubMConv3d(2, 4, (3, 1, 3), dilation=(1, 2, 1))], {}),
    ([SparseConv3d(2, 4, 3, dilation=2)], {"mx_driving": "ignores its dilation"}),
    ([SparseConv3d(2, 4, 1, stride=2)], {"mmcv": "ignores the stride"}),
    ([SparseConv3d(2, 4, 1, padding=1)], {"mmcv": "ignores the stride and padding"}),
    (keyed((1, 3, 3), (3, 1, 3)), {"mmcv": SHARED, "mx_driving": SHARED, "spconv2": SHARED}),
    (keyed(3, 1, 3), {}),
    (
        [SparseConv3d(2, 4, 3, stride, indice_key="key") for stride in (1, 2)],
        {"mmcv": SHARED, "spconv2": SHARED},
    ),
    (
        [SparseConv3d(2, 4, 1, 2, indice_key="key"), SparseInverseConv3d(4, 2, 1, "key")],
        {"mmcv": "ignores the stride", "spconv2": "on its input's sites"},
    ),
]


@pytest.mark.parametrize(("layers", "differences"), DIFFERENCES)
def test_a_layer_that_the_library_computes_differently_is_refused(layers, differences):
    model = SparseSequential(*layers)
    in_kco = {key: value.movedim(0, -1).contiguous() for key, value in as_in_0_1_0(model).items()}
    for library, saved in {"mmcv": in_kco, "mx_driving": in_kco, "spconv2": as_in_0_1_0(model)}.items():
        if library not in differences:
            converted = convert_weights(model, saved, layout=library)
            assert_identical(convert_weights(model, converted, layout="driveops", to=library), saved)
            continue
        message = f"other results than in {library}, which .*{differences[library]}"
        with pytest.raises(ValueError, match=message):
            convert_weights(model, saved, layout=library)
        with pytest.raises(ValueError, match=message):
            convert_weights(model, model.state_dict(), layout="driveops", to=library)
        if library != "spconv2":
            for layout in None, "KCO":
                with pytest.raises(ValueError, match=r"other results|must be named"):
                    convert_weights(model, saved, layout=layout)


def test_a_square_inverse_layer_takes_the_weight_of_a_transposed_convolution():
    dense = nn.ModuleDict({"down": nn.Conv3d(3, 4, 2, 2), "up": nn.ConvTranspose3d(4, 4, 2, 2)})
    model = SparseSequential(
        down=SparseConv3d(3, 4, 2, 2, indice_key="key"), up=SparseInverseConv3d(4, 4, 2, "key")
    )
    with pytest.raises(ValueError, match=r"up.weight means different things to \['OCK', 'torch'\]"):
        convert_weights(model, dense.state_dict())
    model.load_state_dict(convert_weights(model, dense.state_dict(), layout="torch"))
    input = sparse.SparseConvTensor(torch.randn(64, 3), draw_sites(64, 1, 4, 4, 4), [4] * 3, 1)
    torch.testing.assert_close(model(input).dense(), dense.up(dense.down(input.dense())))
