"""The camera functions of `mmcv._ext`, through mmcv's own wrappers, eagerly and in graphs."""

import importlib

import pytest
import torch
from torch.testing import assert_close

from driveops import reference

pytestmark = pytest.mark.models

SETTINGS = (2, 1), (1, 2), (1, 2)  # stride, padding and dilation, which turn 7 x 6 into 4 x 8


@pytest.fixture
def ext(ops):
    return importlib.import_module("mmcv._ext")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def assert_same_with_gradients(function, oracle, inputs, tolerance=1e-4):
    """The oracle runs in float64."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    result, expected = function(*leaves), oracle(*(leaf.double() for leaf in leaves))
    assert_close(result, expected.to(inputs[0].dtype), atol=tolerance, rtol=tolerance)
    upstream = torch.randn_like(result)
    gradients = (torch.autograd.grad(output, leaves, upstream.to(output)) for output in (result, expected))
    assert_close(*gradients, atol=tolerance, rtol=tolerance)


def upright_rois(count=4):
    first = torch.rand(count, 2) * 8
    return torch.cat([torch.randint(2, (count, 1)), first, first + 1 + torch.rand(count, 2) * 8], 1)


def rotated_rois(count=4):
    return torch.cat([torch.randint(2, (count, 1)), 1 + torch.rand(count, 5) * 9], 1)


def convolution_inputs(size=(4, 8)):
    """Input, offset, mask, weight and bias, for 2 groups and 3 groups of offsets."""
    shapes = (2, 6, 7, 6), (2, 36, *size), (2, 18, *size), (4, 3, 3, 2), (4,)
    return [torch.randn(shape) for shape in shapes]


def convolve(input, offset, mask, weight, bias=None):
    return reference.deform_conv2d(input, offset, weight, bias, *SETTINGS, mask)


def test_deformable_attention(ops):
    tables = torch.tensor([[3, 4], [2, 1]]), torch.tensor([0, 12])
    attend = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
    assert_same_with_gradients(
        lambda value, *samples: attend(value, *tables, *samples, torch.tensor(2)),  # which does not divide 3
        lambda value, *samples: reference.deformable_attention(value, *tables, *samples),
        [torch.randn(3, 14, 2, 5), torch.rand(3, 4, 2, 2, 3, 2) * 1.4 - 0.2, torch.rand(3, 4, 2, 2, 3)],
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_deform_conv(ops, layout):
    input, offset, _, weight, _ = convolution_inputs()
    assert_same_with_gradients(
        lambda *tensors: ops.deform_conv2d(*tensors, *SETTINGS, 2, 3),
        lambda input, offset, weight: convolve(input, offset, None, weight),
        [tensor.contiguous(memory_format=layout) for tensor in (input, offset, weight)],
    )


@pytest.mark.parametrize("with_bias", [True, False])
def test_modulated_deform_conv(ops, with_bias):
    def function(input, offset, mask, weight, bias=None):
        return ops.modulated_deform_conv2d(input, offset, mask, weight, bias, *SETTINGS, 2, 3)

    assert_same_with_gradients(function, convolve, convolution_inputs()[: 4 + with_bias])


def test_modulated_deform_conv_reads_larger_offsets_as_flat_memory(ops):
    def oracle(input, offset, mask, *parameters):
        offset, mask = (maps.view(2, 2, -1, 4, 8)[:, 0] for maps in (offset, mask))
        return convolve(input, offset, mask, *parameters)

    assert_same_with_gradients(
        lambda *tensors: ops.modulated_deform_conv2d(*tensors, *SETTINGS, 2, 3),
        oracle,
        convolution_inputs(size=(4, 16)),
    )


def test_groups_must_match_the_shapes(ops):
    with pytest.raises(ValueError, match="deformable_groups must be what the shapes imply, got 1"):
        ops.modulated_deform_conv2d(*convolution_inputs(), *SETTINGS, 2, 1)


@pytest.mark.parametrize(("mode", "native"), [("avg", "mean"), ("max", "max")])
@pytest.mark.parametrize(("ratio", "aligned"), [(0, True), (3, False)])
def test_roi_align(ops, mode, native, ratio, aligned):
    rois = upright_rois()
    assert_same_with_gradients(
        lambda input: ops.RoIAlign((2, 3), 0.5, ratio, mode, aligned)(input, rois),
        lambda input: reference.roi_align(
            input, rois.double(), (2, 3), 0.5, ratio, aligned=aligned, mode=native
        ),
        [torch.randn(2, 3, 7, 6)],
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_roi_align_remembers_maxima_among_many_samples(ops, dtype):
    """Each pixel is one sample, and the map has more of them than 16 bits count."""
    input = torch.zeros(1, 64, 300, 400, dtype=dtype)
    input.view(64, -1)[torch.arange(64), torch.randint(120_000, (64,))] = 1
    whole = torch.tensor([[0.0, 0, 0, 400, 300]])
    ops.roi_align(input.requires_grad_(), whole, 1, 1.0, 0, "max").sum().backward()
    assert torch.equal(input.grad, input)


def test_roi_align_of_nothing(ops):
    input = torch.randn(2, 3, 7, 6, requires_grad=True)
    ops.roi_align(input, upright_rois(0), 2).sum().backward()
    assert not input.grad.any()


@pytest.mark.parametrize("options", [(0, True, False), (3, False, True)])
def test_roi_align_rotated(ops, options):
    rois = rotated_rois()
    assert_same_with_gradients(
        lambda input: ops.RoIAlignRotated((2, 3), 0.5, *options)(input, rois),
        lambda input: reference.roi_align_rotated(input, rois.double(), (2, 3), 0.5, *options),
        [torch.randn(2, 3, 7, 6)],
    )


def test_roi_align_rotated_of_mmcv_1_4(ext):
    input, rois = torch.randn(2, 3, 7, 6, dtype=torch.float64, requires_grad=True), rotated_rois().double()
    expected = reference.roi_align_rotated(input, rois, (2, 3), 0.5, 4, True, True)
    output, upstream, gradient = (
        torch.zeros_like(expected),
        torch.randn_like(expected),
        torch.zeros_like(input),
    )
    options = {
        "pooled_height": 2,
        "pooled_width": 3,
        "spatial_scale": 0.5,
        "aligned": True,
        "clockwise": True,
    }
    ext.roi_align_rotated_forward(input, rois, output, sample_num=4, **options)
    ext.roi_align_rotated_backward(upstream, rois, gradient, sample_num=4, **options)
    assert_close((output, gradient), (expected, *torch.autograd.grad(expected, input, upstream)))


def test_border_align(ops):
    boxes = upright_rois(10)[:, 1:].view(2, 5, 4) / 3
    assert_same_with_gradients(
        lambda input: ops.BorderAlign(3)(input, boxes),
        lambda input: reference.border_align(input, boxes.double(), 3),
        [torch.randn(2, 8, 7, 6)],
    )


@pytest.mark.parametrize(
    ("side", "maxima", "gradient"),
    [
        ("top", [[4, 5, 3], [4, 2, 3]], [[0, 2, 0], [5, 5, 9]]),
        ("bottom", [[1, 5, 0], [4, 5, 3]], [[1, 7, 3], [4, 0, 6]]),
        ("left", [[5, 5, 0], [4, 3, 3]], [[0, 3, 3], [4, 0, 11]]),
        ("right", [[1, 5, 5], [4, 4, 4]], [[1, 5, 0], [15, 0, 0]]),
    ],
)
def test_corner_pools_of_mmcv_1_4(ext, side, maxima, gradient):
    input, upstream = torch.tensor([[[[1.0, 5, 0], [4, 2, 3]]]]), torch.arange(1.0, 7).view(1, 1, 2, 3)
    assert getattr(ext, f"{side}_pool_forward")(input)[0, 0].tolist() == maxima
    assert getattr(ext, f"{side}_pool_backward")(input, upstream)[0, 0].tolist() == gradient


class Wrappers(torch.nn.Module):
    """Calls each wrapper that must work in a graph."""

    def __init__(self, ops):
        super().__init__()
        self.box_iou_rotated = ops.box_iou_rotated
        self.mean, self.max = (ops.RoIAlign((2, 3), 0.5, 2, mode) for mode in ("avg", "max"))
        self.rotated = ops.RoIAlignRotated((2, 3), 0.5, 2)
        self.plain = ops.DeformConv2d(6, 4, (3, 2), *SETTINGS, 2, 3)
        self.modulated = ops.ModulatedDeformConv2d(6, 4, (3, 2), *SETTINGS, 2, 3)

    def forward(self, input, offset, mask, upright, rotated):
        return (
            self.box_iou_rotated(rotated[:3, 1:], rotated[:, 1:]),
            self.mean(input, upright),
            self.max(input, upright),
            self.rotated(input, rotated),
            self.plain(input, offset),
            self.modulated(input, offset, mask),
        )

    @staticmethod
    def inputs():
        return *(x.requires_grad_() for x in convolution_inputs()[:3]), upright_rois(), rotated_rois()


def assert_same_on_new_inputs(graph, model):
    inputs = model.inputs()
    results = graph(*inputs), model(*inputs)
    assert_close(*results)
    losses = (sum(output.square().sum() for output in outputs) for outputs in results)
    assert_close(*(torch.autograd.grad(loss, [*inputs[:3], *model.parameters()]) for loss in losses))


def test_compile(ops):
    model = Wrappers(ops)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    compiled(*model.inputs())
    assert_same_on_new_inputs(compiled, model)


def test_export(ops):
    model = Wrappers(ops)
    assert_same_on_new_inputs(torch.export.export(model, model.inputs()).module(), model)


@pytest.mark.mmcv  # whose torch still has it
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
def test_trace_does_not_bake_in_the_example(ops):
    model = Wrappers(ops)
    traced, inputs = torch.jit.trace(model, model.inputs()), model.inputs()
    assert_close(traced(*inputs), model(*inputs))


@pytest.mark.parametrize("name", ["DeformConv2dPack", "ModulatedDeformConv2dPack"])
def test_no_images_give_each_parameter_a_gradient(ops, name):
    layer = getattr(ops, name)(2, 3, 3, padding=1)
    output = layer(torch.zeros(0, 2, 4, 5))
    assert output.shape == (0, 3, 4, 5)
    assert not any(gradient.any() for gradient in torch.autograd.grad(output.sum(), [*layer.parameters()]))
