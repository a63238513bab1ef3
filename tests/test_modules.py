"""The modules with weights: how they start, and that mmcv's state dicts give mmcv's results."""

import inspect
import math
from unittest import mock

import pretend_gpu
import pytest
import torch
from torch.nn import functional as F

from driveops import nn, sparse

CONVOLUTION = {"kernel_size": (3, 2), "stride": (2, 1), "padding": 1, "dilation": (1, 2), "groups": 2}
TABLES = {"spatial_shapes": torch.tensor([[4, 6], [2, 3]]), "level_start_index": torch.tensor([0, 24])}


def scrambled(module):
    for parameter in module.double().parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module.eval()


def results(module, *tensors, **options):
    output = module(*tensors, **options)
    names, parameters = zip(*module.named_parameters(), strict=True)
    return output, dict(zip(names, torch.autograd.grad(output.square().sum(), parameters), strict=True))


@pytest.mark.parametrize(("kind", "mask"), [(nn.DeformConv2dPack, 1), (nn.ModulatedDeformConv2dPack, 0.5)])
def test_a_pack_starts_as_a_convolution(kind, mask):
    module, input = kind(6, 4, **CONVOLUTION, deform_groups=3), torch.randn(2, 6, 7, 5)
    settings = {name: value for name, value in CONVOLUTION.items() if name != "kernel_size"}
    assert module.weight.std() > 0.05
    torch.testing.assert_close(module(input), mask * F.conv2d(input, module.weight, **settings))


@pytest.mark.parametrize("kind", [nn.DeformConv2d, nn.ModulatedDeformConv2d])
@pytest.mark.parametrize("bias", [False, True, None])
def test_the_bias_is_a_choice(kind, bias):
    assert list(kind(2, 2, 1, bias=bias).state_dict()) == ["weight", "bias"][: 1 + bool(bias)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.DeformConv2d(6, 4, 3, groups=3), "groups must be a divisor"),
        (lambda: nn.DeformConv2d(6, 4, 3, deform_groups=4), "deform_groups must be a divisor"),
        (
            lambda: nn.DeformConv2d(2, 2, 1)(torch.ones(1, 4, 1, 1), torch.ones(1, 2, 1, 1)),
            "input must be of 2",
        ),
        (
            lambda: nn.DeformConv2d(2, 2, 1)(torch.ones(1, 2, 1, 1), torch.ones(1, 4, 1, 1)),
            "offset must be of 2",
        ),
        (lambda: nn.DeformConv2d(4, 6, (3, 3, 3)), "DeformConv2d: kernel_size must be one or two integers"),
        (lambda: nn.RoIAlign(7, mode="avg"), "RoIAlign: mode must be one of"),
        (lambda: nn.MultiScaleDeformableAttention(10, 4), "num_heads must be a divisor of 10, got 4"),
        (lambda: attend(torch.ones(1, 30, 2, 3), TABLES), r"reference_points must be \[B, Q, L, 2 or 4\]"),
        (
            lambda: attend(torch.ones(1, 30, 2, 2), TABLES | {"spatial_shapes": torch.ones(3, 2)}),
            r"spatial_shapes must be \[2, 2\]",
        ),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def attend(reference_points, tables):
    return nn.MultiScaleDeformableAttention(8, 2, 2)(
        torch.ones(30, 1, 8), reference_points=reference_points, **tables
    )


@pytest.mark.parametrize("shapes", [[(4, 6), (2, 3)], [torch.Size([4, 6]), [2, 3]], TABLES["spatial_shapes"]])
def test_attention_derives_where_its_maps_start(shapes):
    layer, query = scrambled(nn.MultiScaleDeformableAttention(8, 2, 2)), torch.randn(30, 2, 8).double()
    references = torch.rand(2, 30, 2, 2).double()
    expected = layer(query, reference_points=references, **TABLES)
    torch.compiler.reset()
    for each in layer, torch.compile(layer, backend="aot_eager", fullgraph=True):
        assert torch.equal(each(query, reference_points=references, spatial_shapes=shapes), expected)
    with pytest.raises(ValueError, match="spatial_shapes must be maps of S pixels in all"):
        layer(query, value=query.repeat(2, 1, 1), reference_points=references, spatial_shapes=shapes)


def test_attention_takes_what_a_transformer_layer_passes():
    layer, query = scrambled(nn.MultiScaleDeformableAttention(8, 2, 2)), torch.randn(30, 1, 8).double()
    options = TABLES | {"reference_points": torch.rand(1, 30, 2, 2)}
    passed = layer(query, query, query, None, key_pos=query, attn_mask=None, **options)
    assert torch.equal(passed, layer(query, **options))
    with pytest.raises(ValueError, match="attn_mask must be None"):
        layer(query, attn_mask=torch.ones(30, 30), **options)
    with pytest.raises(ValueError, match=r"With batch_first=False, query is \[Q, B, E\]"):
        layer(query.transpose(0, 1), **options)


GRID = {"point_range": (0, 0, 0, 4, 4, 4), "grid_size": (1, 2, 2)}
WITH_WEIGHTS = {
    nn.DeformConv2d: ((2, 4, 3), {"bias": True}),
    nn.DeformConv2dPack: ((2, 4, 3), {}),
    nn.ModulatedDeformConv2d: ((2, 4, 3), {}),
    nn.ModulatedDeformConv2dPack: ((2, 4, 3), {}),
    nn.MultiScaleDeformableAttention: ((16,), {}),
    nn.DeformableAggregation: ((16,), {}),
    nn.SpatialCrossAttention: ((16,), {}),
    nn.LiftSplat: ((2, 4), {"depth_bins": [0.1, 0.7], **GRID}),
    sparse.SubMConv3d: ((2, 4, 1), {}),  # which has a buffer
    sparse.SparseConv2d: ((2, 4, 3), {}),
    sparse.SparseConvTranspose3d: ((2, 4, 3), {}),
    sparse.SparseInverseConv3d: ((2, 4, 3), {"indice_key": "down"}),
}


def test_every_module_with_weights_takes_a_device_and_a_dtype():
    kinds = [getattr(package, name) for package in (nn, sparse) for name in package.__all__]
    with_weights = [kind for kind in kinds if hasattr(kind, "reset_parameters")]
    assert set(WITH_WEIGHTS) <= set(with_weights)
    for kind in with_weights:
        assert {"device", "dtype"} <= set(inspect.signature(kind).parameters), kind


@pytest.mark.parametrize("kind", WITH_WEIGHTS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_a_module_from_the_meta_device_starts_as_any_other(kind, dtype):
    sizes, options = WITH_WEIGHTS[kind]
    usual, late = kind(*sizes, **options, dtype=dtype), kind(*sizes, **options, device="meta", dtype=dtype)
    assert all(each.is_meta for each in (*late.parameters(), *late.buffers()))
    assert {each.dtype for each in late.state_dict().values()} == {dtype}
    for tensor in late.to_empty(device="cpu").state_dict().values():
        tensor.fill_(math.nan)
    for module in usual, late:
        torch.manual_seed(1)
        module.reset_parameters()
    tensors = [dict(module.named_parameters()) | dict(module.named_buffers()) for module in (late, usual)]
    torch.testing.assert_close(*tensors, rtol=0, atol=0)


def test_attention_finds_its_pixel_on_a_wide_map_under_autocast():
    """The one point lies a pixel to the right of the reference, which bfloat16 could not tell apart."""
    layer = nn.MultiScaleDeformableAttention(1, 1, 1, 1, batch_first=True).eval()
    for projection in layer.value_proj, layer.output_proj:
        torch.nn.init.ones_(projection.weight)
    value = (torch.arange(3000) == 2901).float().view(1, -1, 1)
    tables = {"spatial_shapes": torch.tensor([[1, 3000]]), "level_start_index": torch.tensor([0])}
    references = torch.tensor([[2900.5 / 3000, 0.5], [2901.5 / 3000, 0.5]]).view(1, 2, 1, 2)
    with torch.autocast("cpu", torch.bfloat16):
        output = layer(torch.zeros(1, 2, 1), value=value, reference_points=references, **tables)
    torch.testing.assert_close(output.flatten(), torch.tensor([1.0, 0]), rtol=0, atol=0.01)


@pytest.mark.mmcv
@pytest.mark.parametrize(
    ("name", "extra_channels"),
    [
        ("DeformConv2d", [36]),
        ("ModulatedDeformConv2d", [36, 18]),
        ("DeformConv2dPack", []),
        ("ModulatedDeformConv2dPack", []),
    ],
)
def test_a_convolution_loads_mmcvs_weights(name, extra_channels):
    from mmcv import ops

    ours, theirs = (
        scrambled(getattr(library, name)(6, 4, **CONVOLUTION, deform_groups=3)) for library in (nn, ops)
    )
    ours.load_state_dict(theirs.state_dict())
    tensors = [
        torch.randn(2, 6, 7, 5).double(),
        *(torch.randn(2, count, 4, 5).double() for count in extra_channels),
    ]
    torch.testing.assert_close(results(ours, *tensors), results(theirs, *tensors))


@pytest.mark.mmcv
@pytest.mark.parametrize(("batch_first", "columns", "ratio"), [(False, 2, 1), (True, 4, 0.5)])
def test_attention_loads_mmcvs_weights(batch_first, columns, ratio):
    from mmcv import ops

    ours, theirs = (
        library.MultiScaleDeformableAttention(24, 6, 2, 3, batch_first=batch_first, value_proj_ratio=ratio)
        for library in (nn, ops)
    )
    torch.testing.assert_close(ours.sampling_offsets.bias, theirs.sampling_offsets.bias)
    scrambled(ours).load_state_dict(scrambled(theirs).state_dict())
    query, value, identity, position = (
        torch.randn(2, count, 24).double().transpose(0, int(not batch_first)) for count in (5, 30, 5, 5)
    )
    tensors = query, None, value, identity, position, torch.rand(2, 30) < 0.3
    options = TABLES | {"reference_points": torch.rand(2, 5, 2, columns).double()}
    torch.testing.assert_close(results(ours, *tensors, **options), results(theirs, *tensors, **options))


@pytest.mark.parametrize(
    ("device", "dtype", "expected"),
    [
        ("cuda", torch.bfloat16, torch.bfloat16),
        ("cuda", torch.float32, torch.float32),
        ("cpu", torch.bfloat16, torch.float32),
    ],
    ids=str,
)
def test_under_autocast_on_a_gpu_a_deformable_convolution_casts_its_weight_to_a_half_input(
    device, dtype, expected
):
    with pretend_gpu.in_place(), mock.patch("driveops.nn._deform_conv2d.deform_conv2d") as function:
        layer = nn.DeformConv2d(2, 3, 1).to(device)
        with torch.autocast("cuda", torch.bfloat16):
            layer(*(torch.ones(1, 2, 4, 4).to(device, dtype) for _ in range(2)))
    assert function.call_args.args[2].dtype == expected
