"""Standard graphs hold only what TensorRT's parser takes, and reads as ONNX Runtime does.

Each standard form is held to this in test_onnx_values.py, and a whole model in test_camera_example.py.
"""

import onnx
import pytest
import torch
from onnx_graphs import Calling, FixedRig, Session, export
from tensorrt_parser import FLOAT64, complaints
from torch.nn import functional as F

import driveops
from driveops.cli.frames import street_rig


def in_tensorrt(function, tensors, **options):
    graph = export(Calling(function), tensors, False, **options)
    assert not complaints(graph)
    return Session(graph)(*tensors)


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ("y = Compress(x, flags)", "Compress: not listed"),
        ("wide = Cast<to = 11>(x) y = Cast<to = 1>(wide)", FLOAT64),
        ("bytes = Cast<to = 2>(x) y = Cast<to = 1>(bytes)", "Cast: UINT8"),
        ("z = Equal(flags, flags) y = Abs(x)", "Equal: BOOL"),
        ("y = ReduceSum(x, axes)", "ReduceSum: input 1 is not a constant"),
        ("y = Unsqueeze(volume, four)", "Unsqueeze: rank 9"),
        ("y = GridSample(volume, volume)", "GridSample: not 4-D"),
        ('y = GridSample<mode = "linear">(x, x)', "GridSample: a mode that it takes for nearest"),
        ("y = DeformConv<strides = [1, 2]>(x, x, x)", "DeformConv: axes that differ, which it swaps"),
        ('y = DeformConv(x, x, x, "", x)', "DeformConv: a gap among the inputs"),
        ("y = RoiAlign(x, x, axes)", "RoiAlign: no sampling_ratio, which it takes for 1"),
        ('y = ScatterND<reduction = "add">(x, axes, x)', "ScatterND: a reduction"),
        (
            'short = Cast<to = 6>(x) y = ScatterElements<reduction = "max">(x, short, x)',
            "ScatterElements: a reduction without int64 indices",
        ),
        ("y, places = TopK(x, many)", "TopK: unsorted, or a k that may exceed 3839"),
    ],
)
def test_a_graph_that_breaks_a_rule_is_found(nodes, complaint):
    graph = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 20]>
        broken (float[A, B, C, D] x, float[A, B, C, D, 3] volume, bool[A] flags, int64[1] axes) => (float[] y)
        <int64[4] four = {{0, 1, 2, 3}}, int64[1] many = {{3840}}>
        {{ {nodes} }}
    """)
    assert complaints(graph) == {complaint}
    graph.opset_import[0].version = 21
    assert complaints(graph) == {complaint, "opset 21"}


def test_only_the_cells_of_a_fixed_rig_are_constants():
    """More cells than the exporter folds by itself, and planes of points on the borders of cells."""
    grid = {"point_range": (-51.2, -51.2, -5, 51.2, 51.2, 3), "grid_size": (2, 128, 128)}
    sizes = {"featmap_size": (32, 88), "image_size": (900, 1600)}

    def plan(zoom, depth_bins, intrinsics, camera_to_ego):
        fixed = driveops.frustum_cells(depth_bins, intrinsics[None], camera_to_ego[None], **grid, **sizes)
        zoomed = driveops.frustum_cells(
            depth_bins * zoom, intrinsics[None], camera_to_ego[None], **grid, **sizes
        )
        return fixed, zoomed

    along_x = torch.tensor([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    model = FixedRig(plan, torch.arange(1, 75).double() * 0.8, street_rig()[0].cam2img[None], along_x[None])
    graph = export(model, (torch.ones(1),), False)
    fixed, zoomed = (each.name for each in graph.graph.output)
    assert not complaints(onnx.utils.Extractor(graph).extract_model([], [fixed]))
    assert complaints(onnx.utils.Extractor(graph).extract_model([graph.graph.input[0].name], [zoomed])) == {
        FLOAT64
    }
    torch.testing.assert_close(Session(graph)(torch.tensor([0.5])), model(torch.tensor([0.5])))


def test_nms_ends_in_no_compress():
    def select(boxes, scores):
        return driveops.nms_cxcywh(boxes, scores, 0.3)

    tensors = torch.rand(20, 4), torch.rand(20)
    graph = export(Calling(select), tensors, True)
    assert not complaints(graph, plugins=True)
    assert Session(graph)(*tensors)[0].tolist() == select(*tensors).tolist()


@pytest.mark.parametrize("opset", [None, 18])
def test_sampling_by_driveops_and_by_torch(opset):
    def sample(image, grid, library=driveops):
        value, weights = image.flatten(2).mT[:, :, None], torch.ones(1, 4, 1, 1, 5)
        tables = torch.tensor([[6, 7]]), torch.tensor([0])
        return (
            library.deformable_attention(value, *tables, grid[:, :, None, None], weights),
            F.grid_sample(image, grid, padding_mode="border", align_corners=True),
            F.grid_sample(image, grid, "nearest", align_corners=False),
            F.grid_sample(image.view(1, 3, 2, 3, 7), grid[:, None, :, :, [0, 1, 0]], align_corners=False),
        )

    tensors = torch.randn(1, 3, 6, 7), torch.rand(1, 4, 5, 2) * 1.3
    actual = in_tensorrt(sample, tensors, opset_version=opset)
    torch.testing.assert_close(actual, sample(*tensors, driveops.reference))


def test_torchs_sampling_of_a_volume_is_our_node_among_custom_nodes():
    def sample(volume, grid):
        return F.grid_sample(volume, grid, padding_mode="border", align_corners=True)

    tensors = torch.randn(1, 2, 3, 4, 5), torch.randn(1, 2, 2, 6, 3)
    graph = export(Calling(sample), tensors, True)
    assert [node.op_type for node in graph.graph.node] == ["grid_sample_3d"]
    torch.testing.assert_close(Session(graph)(*tensors)[0], sample(*tensors))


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
