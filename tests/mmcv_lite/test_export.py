"""mmdetection3d's detectors are one ONNX file each, from points to boxes."""

from collections import Counter
from functools import cache

import onnx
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


class PointsToBoxes(nn.Module):
    """All that a user writes. It returns the boxes of the first cloud."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *clouds):
        from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes

        samples = [Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes}) for _ in clouds]
        samples = self.model.test_step({"inputs": {"points": list(clouds)}, "data_samples": samples})
        found = samples[0].pred_instances_3d
        return found.bboxes_3d.tensor, found.scores_3d, found.labels_3d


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
    model, example = PointsToBoxes(detector.model).eval(), cloud(3000, detector.num_columns)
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


@pytest.mark.parametrize("name", SMALL)
@torch.no_grad()
def test_the_file_gives_the_librarys_boxes_without_torch(name, tmp_path):
    model, example = lively(name, SMALL[name])
    path, shapes = tmp_path / "detector.onnx", (({0: "points"},),)
    driveops.onnx.export(
        model, (example,), path, custom_nodes=True, dynamic_shapes=shapes, input_names=["points"]
    )
    assert list(tmp_path.iterdir()) == [path]

    clouds = [*(cloud(count, example.shape[1]) for count in (5000, 700, 1, 0)), example + 99]
    runs = run_without_torch(path, [{"points": points.numpy()} for points in clouds])
    for points, actual in zip(clouds, runs, strict=True):
        with own_code():  # which raises IndexError unless the last cloud has a voxel
            expected = model(points, example[:100])
        assert len(expected[0]) > 20
        assert [each.dtype for each in actual] == [each.numpy().dtype for each in expected]
        torch.testing.assert_close(sorted_rows(*actual), sorted_rows(*expected), rtol=1e-3, atol=1e-3)

    nodes = Counter(node.op_type for node in onnx.load(path).graph.node)
    print(nodes)
    assert nodes["submanifold_rules"] == nodes["strided_rules"] == (0 if "pillar" in name else 4)
