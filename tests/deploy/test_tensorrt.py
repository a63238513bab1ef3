"""The default export, run in ONNX Runtime after each node is rewritten to what TensorRT reads in it.

The readings are those of the sources of its parser, 10.1, and of its plugin for DeformConv.
"""

import pytest
import torch
from graphs import Model
from onnx_graphs import Calling, Session, export
from torch.nn import functional as F

import driveops
from driveops.onnx._table import STANDARD_FORMS
from driveops_testing.op_db import OP_DB


def read_as_tensorrt(graph):
    opset = next(each.version for each in graph.opset_import if each.domain == "")
    words = {b"bilinear": b"linear", b"bicubic": b"cubic"}
    for node in graph.graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "GridSample" and "mode" in attributes:
            word = attributes["mode"].s
            attributes["mode"].s = b"nearest" if word not in words else words[word] if opset >= 20 else word
        if node.op_type == "DeformConv":
            assert all(node.input), "an optional input is left out before another"
            for name in "strides", "pads", "dilations":
                attributes[name].ints[:] = attributes[name].ints[::-1]
        assert not (node.op_type == "ScatterND" and "reduction" in attributes)
    return graph


def in_tensorrt(function, tensors, **options):
    return Session(read_as_tensorrt(export(Calling(function), tensors, False, **options)))(*tensors)


@pytest.mark.exports
@pytest.mark.parametrize("op", [op for op in OP_DB if op.name in STANDARD_FORMS], ids=lambda op: op.full_name)
def test_each_standard_form(op):
    arguments = op.arguments() | ({"sampling_ratio": 2} if op.name == "roi_align_rotated" else {})
    model = Model(op, arguments)
    tensors = model.tensors(arguments)
    torch.testing.assert_close(in_tensorrt(model, tensors)[0], model(*tensors), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("opset", [None, 18])
def test_sampling_by_driveops_and_by_torch(opset):
    def sample(image, grid, library=driveops):
        value, weights = image.flatten(2).mT[:, :, None], torch.ones(1, 4, 1, 1, 5)
        tables = torch.tensor([[6, 7]]), torch.tensor([0])
        return (
            library.deformable_attention(value, *tables, grid[:, :, None, None], weights),
            F.grid_sample(image, grid, padding_mode="border", align_corners=True),
            F.grid_sample(image, grid, "nearest", align_corners=False),
        )

    tensors = torch.randn(1, 3, 6, 7), torch.rand(1, 4, 5, 2) * 1.3
    actual = in_tensorrt(sample, tensors, opset_version=opset)
    torch.testing.assert_close(actual, sample(*tensors, driveops.reference))


def test_a_convolution_whose_axes_differ():
    settings = [((2, 1), (0, 2), (1, 2)), ((2, 3), (1, 1), (1, 1)), ((1, 1), (2, 0), (3, 2))]
    image, weight, bias = torch.randn(2, 4, 9, 11), torch.randn(6, 2, 2, 3), torch.randn(6)
    sides = [F.conv2d(image, weight, None, *each, groups=2).shape[2:] for each in settings]
    offsets, mask = [torch.randn(2, 24, *each) for each in sides], torch.rand(2, 12, *sides[0])

    def convolve(image, weight, bias, mask, *offsets, library=driveops):
        extras = {"mask": mask}, {"bias": bias}, {}
        return tuple(
            library.deform_conv2d(
                image, offset, weight, stride=stride, padding=padding, dilation=dilation, **extra
            )
            for offset, (stride, padding, dilation), extra in zip(offsets, settings, extras, strict=True)
        )

    tensors = image, weight, bias, mask, *offsets
    expected = convolve(*tensors, library=driveops.reference)
    torch.testing.assert_close(in_tensorrt(convolve, tensors), expected, rtol=1e-4, atol=1e-4)
