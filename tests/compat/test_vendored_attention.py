"""The attention modules that repositories install as packages, called as their wrappers call them."""

import importlib
import itertools
import math
import random
import sys

import pytest
import torch
from torch.testing import assert_close

import driveops.compat
from driveops import reference
from driveops_testing.operators import depth_weighted_attention


@pytest.fixture
def load():
    """Imports an extension, and forgets it after the test."""
    names = []
    driveops.compat.install(only="vendored")
    yield lambda name: names.append(name) or importlib.import_module(name)
    for name in names:
        sys.modules.pop(name, None)


def _random(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def test_geometric_kernel_attention_reads_the_nearest_pixel_of_the_map(load):
    extension, sizes, starts = load("GeometricKernelAttention"), [[3, 5], [2, 4]], [0, 15]
    value, weights = _random(3, 23, 2, 4), _random(3, 5, 2, 2, 3)
    pixels = torch.randint(-2, 7, (3, 5, 2, 2, 3, 2))
    expected = torch.zeros(3, 5, 2, 4, dtype=torch.float64)
    for index in itertools.product(*map(range, weights.shape)):
        (batch, query, head, level, _), (x, y) = index, pixels[index].tolist()
        height, width = sizes[level]
        row = starts[level] + min(max(y, 0), height - 1) * width + min(max(x, 0), width - 1)
        expected[batch, query, head] += weights[index] * value[batch, row, head]
    inputs, grad = (value, torch.tensor(sizes), torch.tensor(starts), pixels, weights), _random(3, 5, 8)
    assert_close(extension.geometric_kernel_attn_cuda_forward(*inputs, 2), expected.flatten(2))
    gradients = torch.autograd.grad(expected.flatten(2), (value, weights), grad)
    assert_close(extension.geometric_kernel_attn_cuda_backward(*inputs, grad, 2), gradients)


def _dcnv3_by_taps(input, offset, mask, kernel, stride, pad, dilation, groups, scale, remove_center):
    """Sizes are y, x. A tap on a whole pixel has the slope towards the next one."""
    offset, mask = offset.unflatten(3, (groups, -1, 2)), mask.unflatten(3, (groups, -1))
    input = input.unflatten(3, (groups, -1))
    taps = [(y, x) for x in range(kernel[1]) for y in range(kernel[0])]
    taps = [tap for tap in taps if not remove_center or tap != (kernel[0] // 2, kernel[1] // 2)]
    output = input.new_zeros(*mask.shape[:4], input.shape[4]) + 0 * (input.sum() + offset.sum() + mask.sum())
    for index in itertools.product(*map(range, mask.shape)):
        (batch, *out, group, tap), position = index, []
        for axis in 0, 1:
            half = dilation[axis] * (kernel[axis] - 1) // 2
            shift = taps[tap][axis] * dilation[axis] - half + offset[index][1 - axis]
            position.append(out[axis] * stride[axis] - pad[axis] + half + shift * scale)
        y, x = position
        for down, right in itertools.product((0, 1), repeat=2):
            row, column = math.floor(y.item()) + down, math.floor(x.item()) + right
            if y > -1 and x > -1 and 0 <= row < input.shape[1] and 0 <= column < input.shape[2]:
                share = (row + 1 - y, y - row + 1)[down] * (column + 1 - x, x - column + 1)[right]
                output[index[:4]] += mask[index] * share * input[batch, row, column, group]
    return output.flatten(3)


def _assert_dcnv3(extension, inputs, kernel, stride, pad, dilation, groups, scale, *last, **tolerances):
    exact = [each.detach().double().requires_grad_() for each in inputs]
    expected = _dcnv3_by_taps(*exact, kernel, stride, pad, dilation, groups, scale, any(last))
    options = *kernel, *stride, *pad, *dilation, groups, inputs[0].shape[3] // groups, scale
    grad = torch.randn_like(expected).to(inputs[0].dtype)
    results = [extension.dcnv3_forward(*inputs, *options, 256, *last)]
    results += extension.dcnv3_backward(*inputs, *options, grad, 256, *last)
    rights = expected, *torch.autograd.grad(expected, exact, grad.double())
    assert_close(results, [each.to(inputs[0].dtype) for each in rights], **tolerances)


@pytest.mark.parametrize("seed", range(12))
def test_dcnv3(load, seed):
    draw, last = random.Random(seed), [(), (0,), (1,)][seed % 3]
    kernel = draw.choices([1, 3] if any(last) else [1, 2, 3], k=2)
    stride, pad, dilation = (draw.choices(sizes, k=2) for sizes in ([1, 2], [0, 1, 2], [1, 2]))
    sides = zip((5, 6), kernel, stride, pad, dilation, strict=True)
    outputs = [(side + 2 * p - d * (k - 1) - 1) // s + 1 for side, k, s, p, d in sides]
    taps = math.prod(kernel) - any(last)
    inputs = _random(2, 5, 6, 6), _random(2, *outputs, 2 * taps * 2), _random(2, *outputs, 2 * taps)
    _assert_dcnv3(
        load("DCNv3"), inputs, kernel, stride, pad, dilation, 2, draw.choice([0.5, 1.0, 2.0]), *last
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.float16, 2e-3)], ids=str)
@pytest.mark.parametrize("width", [41, 47, 55])
def test_dcnv3_without_offsets_has_the_slope_towards_the_next_pixel(load, width, dtype, tolerance):
    """Layers start so. At these widths a plain division does not bring every pixel back in float32."""
    centres = torch.arange(width) + 0.5
    assert (centres / width * width < centres).any()
    inputs = torch.randn(1, 1, width, 2), torch.zeros(1, 1, width, 6), torch.rand(1, 1, width, 3)
    geometry = (1, 3), (1, 1), (0, 1), (1, 1)
    inputs = [each.to(dtype) for each in inputs]
    _assert_dcnv3(load("DCNv3"), inputs, *geometry, 1, 1.0, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (1, torch.zeros(1, 5, 4, 36), r"offset must be \[1, 4, 5, 36\]"),
        (2, torch.zeros(1, 4, 5, 9), r"mask must be \[1, 4, 5, 18\]"),
        (5, 0, "stride_h must be at least 1"),
        (12, 4, r"input must be \[N, H, W, 8\]"),
    ],
)
def test_dcnv3_refuses_what_does_not_fit(load, position, value, message):
    tensors = [torch.zeros(1, 4, 5, channels) for channels in (6, 36, 18)]
    arguments = [*tensors, 3, 3, 1, 1, 1, 1, 1, 1, 2, 3, 1.0, 256]
    arguments[position] = value
    with pytest.raises(ValueError, match=f"^dcnv3_forward: {message}"):
        load("DCNv3").dcnv3_forward(*arguments)


@pytest.fixture
def dfa3d(load, write):
    write("dfa3D/__init__.py")
    return load("dfa3D._ext")


def _with_bins(shapes, depth):
    return torch.nn.functional.pad(shapes, (0, 1), value=depth.shape[3])


@pytest.mark.parametrize("sizes", [{}, {"bins": 1}, {"bins": 0}, {"queries": 0}, {"height": 1}], ids=str)
def test_dfa3ds_two_steps_sample_the_expanded_volume(dfa3d, sizes):
    inputs = depth_weighted_attention.OP.arguments(torch.float64, **sizes).values()
    value, depth, shapes, starts, locations, weights = inputs
    locations[:, :1, 0, 0, 0, 2], locations[:, :1, 0, 0, 1, 0] = torch.nan, 1e30
    variables = [each.requires_grad_() for each in (value, depth, locations, weights)]
    expected = reference.depth_weighted_attention(*inputs)
    first = depth, _with_bins(shapes, depth), starts, locations
    scores = dfa3d.ms_depth_score_sample_forward(*first, im2col_step=64)
    second = value, shapes, starts, locations[..., :2].contiguous(), weights, scores
    assert_close(dfa3d.wms_deform_attn_forward(*second, im2col_step=64), expected)

    grad, (of_value, of_depth, of_z, of_weights) = (
        torch.randn_like(expected),
        map(torch.zeros_like, variables),
    )
    of_xy, of_scores = torch.zeros_like(second[3]), torch.zeros_like(scores)
    dfa3d.wms_deform_attn_backward(*second, grad, of_value, of_xy, of_weights, of_scores, im2col_step=64)
    dfa3d.ms_depth_score_sample_backward(*first, of_scores, of_depth, of_z, im2col_step=64)
    of_z[..., :2] += of_xy
    assert_close((of_value, of_depth, of_z, of_weights), torch.autograd.grad(expected, variables, grad))


def test_dfa3ds_scores_go_clockwise(dfa3d):
    depth = torch.tensor([[1.0, 3], [10, 30], [100, 300], [1000, 3000]]).view(1, 4, 1, 2)
    tables, middle = (torch.tensor([[2, 2, 2]]), torch.tensor([0])), torch.full((1, 1, 1, 1, 1, 3), 0.5)
    scores = dfa3d.ms_depth_score_sample_forward(depth, *tables, middle, im2col_step=64)
    assert scores.flatten().tolist() == [2, 20, 2000, 200]


@pytest.mark.parametrize("shape", [(3, 2, 2), (2, 2, 3), (-2, -2, 2), (2**32, 2**32, 2)])
def test_dfa3d_refuses_a_map_outside_the_depths(dfa3d, shape):
    inputs = torch.ones(1, 4, 1, 2), torch.tensor([shape]), torch.tensor([0]), torch.rand(1, 1, 1, 1, 1, 3)
    with pytest.raises(ValueError, match="must give maps of 2 bins within the 4 rows"):
        dfa3d.ms_depth_score_sample_forward(*inputs, im2col_step=64)


@pytest.mark.usefixtures("dfa3d")
def test_a_fork_of_dfa3ds_fused_function_is_left_alone(load, write):
    source = """
        import torch
        class MultiScaleDepthScoreSampleFunction(torch.autograd.Function): ...
        class MultiScale3DDeformableAttnFunction(torch.autograd.Function):
            forward = staticmethod(lambda ctx, value: value.neg())
    """
    write("dfa3D/ops/multi_scale_3D_deform_attn.py", source)
    module = load("dfa3D.ops.multi_scale_3D_deform_attn")
    assert module.MultiScale3DDeformableAttnFunction.apply(torch.ones(())) == -1
