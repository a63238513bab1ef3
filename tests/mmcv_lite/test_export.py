"""mmdetection3d's detectors are one ONNX file each, from points to boxes."""

import runpy
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
import torch
from detectors import Detector
from speedups import as_if_exporting, both_ways, own_code
from torch import nn
from without_torch import run_without_torch

import driveops

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("ops")]

NUSCENES, KITTI = [-12.8, -12.8, -5, 12.8, 12.8, 3], [0, -5.12, -3, 10.24, 5.12, 1]
CENTERS = {
    "data_preprocessor.voxel_layer.point_cloud_range": NUSCENES,
    "pts_bbox_head.tasks": [{"class_names": ["car"]}, {"class_names": ["truck", "bus"]}],
    "pts_bbox_head.bbox_coder.pc_range": NUSCENES[:2],
    "pts_bbox_head.bbox_coder.max_num": 100,
    "pts_bbox_head.bbox_coder.post_center_range": [-12, -12, -10, 12, 12, 10],
    "test_cfg.pts.post_center_limit_range": [-9, -12, -10, 12, 12, 10],
    "test_cfg.pts.pre_max_size": 70,
}
VOXELS = CENTERS | {"pts_middle_encoder.sparse_shape": [41, 256, 256], "pts_backbone.layer_nums": [0, 0]}
PILLARS = CENTERS | {
    "pts_voxel_encoder.point_cloud_range": NUSCENES,
    "pts_middle_encoder.output_shape": (128, 128),
    "pts_backbone.layer_nums": [0, 0, 0],
}
ANCHORS = {"data_preprocessor.voxel_layer.point_cloud_range": KITTI}
SMALL = {
    "centerpoint-voxel": VOXELS,
    "centerpoint-pillar": PILLARS | {"test_cfg.pts.nms_type": "circle"},
    "second": ANCHORS
    | {
        "data_preprocessor.voxel_layer.voxel_size": [0.08, 0.08, 0.1],
        "middle_encoder.sparse_shape": [41, 128, 128],
        "backbone.layer_nums": [0, 0],
        "bbox_head.anchor_generator.ranges": [[0, -12, -1, 24, 12, -1]] * 3,
    },
    "pointpillars": ANCHORS
    | {
        "voxel_encoder.point_cloud_range": KITTI,
        "middle_encoder.output_shape": [64, 64],
        "backbone.layer_nums": [0, 0, 0],
        "bbox_head.anchor_generator.ranges": [[0, -30, -1, 60, 30, -1]] * 3,
    },
}
SMALL["pointpillars-dynamic"] = SMALL["pointpillars"] | {
    "bbox_head.anchor_generator.ranges": [[0, -30, -1, 60, 30, -1]]
}


def example_script():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples/deploy_mmdet3d.py"))


def cloud(count, num_columns):
    """In clumps, so that voxels have neighbours, and partly out of range."""
    generator = torch.Generator().manual_seed(count)
    centers = (torch.rand(30, num_columns, generator=generator) * 2 - 1) * 12
    centers[0], centers[:, 2:] = 2, -1
    return centers[torch.arange(count) % 30] + torch.randn(count, num_columns, generator=generator) * 0.4


@torch.no_grad()
def lively(name, changes):
    """With the norms' statistics of a cloud, so that its maps neither fade nor are flat."""
    detector = Detector(name, changes=changes)
    model, example = (
        example_script()["PointsToBoxes"](detector.model).eval(),
        cloud(3000, detector.num_columns),
    )
    for path, module in model.named_modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.train().momentum = 1.0
            nn.init.normal_(module.bias, std=0.2)
        elif path.endswith("middle_encoder"):  # cells without points would have equal scores, in no set order
            module.register_forward_hook(lambda _, __, maps: maps + ripples(maps.shape[1:]))
        elif path.endswith("dim.1"):
            nn.init.ones_(module.bias)  # boxes that are large enough to overlap
    model(example)
    return model.eval(), example


@cache
def ripples(shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 0.1


def sorted_rows(boxes, scores, labels):
    """By class and place, since rounding may swap two scores."""
    rows = torch.cat(
        [torch.as_tensor(each).reshape(len(each), -1) for each in (labels, boxes, scores)], dim=1
    )
    return rows[(rows[:, 0] * 1000 + rows[:, 1] + rows[:, 2] * 3.7).argsort()]


@pytest.mark.parametrize(
    "name",
    ["centerpoint-voxel", *(pytest.param(name, marks=pytest.mark.redundant) for name in list(SMALL)[1:])],
)
@torch.no_grad()
def test_the_file_gives_the_librarys_boxes_without_torch(name, tmp_path):
    import onnx

    model, example = lively(name, SMALL[name])
    path = tmp_path / "detector.onnx"
    example_script()["export"](model, example, path)
    assert list(tmp_path.iterdir()) == [path]

    counts = (5000, 700, 1) if "dynamic" in name else (5000, 700, 1, 0)  # its encoder reads the last point
    clouds = [*(cloud(count, example.shape[1]) for count in counts), example + 99]
    runs = run_without_torch(path, [{"points": points.numpy()} for points in clouds])
    for points, actual in zip(clouds, runs, strict=True):
        with own_code():  # which raises IndexError unless the last cloud has a voxel
            expected, _ = model(points, example[:100])
        assert len(expected[0]) > 20
        assert [each.dtype for each in actual] == [each.numpy().dtype for each in expected]
        torch.testing.assert_close(sorted_rows(*actual), sorted_rows(*expected), rtol=1e-3, atol=1e-3)

    nodes = Counter(node.op_type for node in onnx.load(path).graph.node)
    assert not nodes["inverse_rules"], "mmcv's pairs are in the graph"
    assert nodes["submanifold_rules"] == nodes["strided_rules"] == (0 if "pillar" in name else 4)


CENTER_HEAD = "CenterHead.predict_by_feat", "MVXTwoStageDetector.extract_pts_feat"
ANCHOR_HEAD = "Base3DDenseHead._predict_by_feat_single", "VoxelNet.extract_feat"
HARMLESS = "<lambda>", "__init__", "__len__", "convert", "recover", "set_template"  # `ArrayConverter`, mostly


@pytest.mark.parametrize(
    ("name", "adapters", "settings"),
    [
        (
            "centerpoint-pillar",
            CENTER_HEAD,
            [
                {"nms_type": "rotate", "nms_thr": 1, "pre_max_size": None, "post_max_size": 500},
                {"nms_thr": 0.2},
                {"pre_max_size": 40},
                {"post_max_size": 15},
                {"score_threshold": 1},
                {"nms_type": "circle"},
            ],
        ),
        (
            "pointpillars",
            ANCHOR_HEAD,
            [{"nms_thr": 1, "max_num": 500}, {"nms_thr": 0.01}, {"max_num": 30}, {"score_thr": 1}],
        ),
    ],
    ids=["centres", "anchors"],
)
@torch.no_grad()
def test_the_adapters_select_as_the_library_does(name, adapters, settings):
    """Each setting adds to those before it, and changes the number of boxes."""
    model, example = lively(name, SMALL[name])
    head, counts = model.model.pts_bbox_head if "center" in name else model.model.bbox_head, []
    for changes in settings:
        head.test_cfg.update(changes)
        with own_code():
            model(example)  # numba compiles
        with as_if_exporting():
            ours, theirs = both_ways(lambda: model(example, example[:99]), *adapters, harmless=HARMLESS)
        torch.testing.assert_close(ours, theirs)
        counts.append(len(theirs[0][0]))
    assert len(set(counts)) == len(counts), counts


def test_mmcvs_layers_export_for_any_number_of_sites(ops):
    from onnx_graphs import Session

    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = ops.SparseSequential(
                ops.SubMConv3d(3, 4, 3),
                ops.SparseConv3d(4, 4, 3, 2, indice_key="down"),  # which leaves out the sites on a border
                nn.BatchNorm1d(4),
                ops.SparseInverseConv3d(4, 4, 3, indice_key="down"),
                ops.SubMConv3d(4, 4, 3),
                ops.SubMConv3d(4, 4, 1),
                ops.SparseConvTranspose3d(4, 4, 2, 2),
                ops.SparseMaxPool3d(3, 2),
            )

        def forward(self, features, indices):
            output = self.layers(ops.SparseConvTensor(features, indices, [6, 6, 6], 2))
            return output.features, output.dense()

    def sites(cells):
        return torch.randn(len(cells), 3), torch.stack(torch.unravel_index(cells, (2, 6, 6, 6)), dim=1).int()

    model, cells, shapes = Layers().eval(), torch.randperm(2 * 6**3), [{0: torch.export.Dim.DYNAMIC}] * 2
    graph = driveops.onnx.export(
        model, sites(cells[:30]), custom_nodes=True, dynamic_shapes=shapes
    ).model_proto
    for inputs in map(sites, (cells[:0], torch.tensor([0]), torch.tensor([5]), cells[:200])):
        torch.testing.assert_close(Session(graph)(*inputs), model(*inputs))
    rules = sorted(
        node.op_type.removesuffix("_rules") for node in graph.graph.node if "rules" in node.op_type
    )
    assert rules == ["inverse", "strided", "strided", "submanifold", "transposed"]


def test_a_dilated_submanifold_of_mmcv_refuses(ops):
    layer, indices = ops.SubMConv3d(1, 1, 3, dilation=2), torch.zeros(1, 4, dtype=torch.int32)
    with pytest.raises(NotImplementedError, match=r"a dilated submanifold.* cannot be exported"):
        torch.export.export(layer, (ops.SparseConvTensor(torch.ones(1, 1), indices, [4, 4, 4], 1),))
