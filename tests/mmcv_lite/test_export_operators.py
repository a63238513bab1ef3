"""mmcv's own wrappers export with dynamic sizes: what our functions write into their buffers arrives."""

import pytest
import torch

pytestmark = pytest.mark.models


@pytest.fixture
def export_cases():
    return pytest.importorskip("export_cases", reason="needs onnxscript and ONNX Runtime")


def test_camera_operators(ops, export_cases):
    of_layer, module = export_cases.of_layer, ops.multi_scale_deform_attn

    def attend(layer, value, levels, locations):
        query, references = locations[:, :, 0, 0, :2].flatten(2), locations[:, :, 0, :, 0]
        return layer(query, value=value.flatten(2), reference_points=references, spatial_shapes=levels)

    def attend_as_bevformer(value, levels, locations, weights):
        function = module.MultiScaleDeformableAttnFunction
        return function.apply(value, levels, levels.new_zeros(1), locations, weights, 64)

    def attend_in_torch(value, levels, locations, weights):
        return module.multi_scale_deformable_attn_pytorch(value, levels, locations, weights)

    cases = {
        "attention": of_layer(ops.MultiScaleDeformableAttention(4, 2, 1, 2, batch_first=True), attend),
        "attention's function": attend_as_bevformer,
        "plain": attend_in_torch,
        "deform_conv": of_layer(ops.DeformConv2dPack(4, 2, 3, padding=1), lambda layer, maps: layer(maps)),
        "modulated": of_layer(ops.ModulatedDeformConv2dPack(4, 2, 3, 2, 1), lambda layer, maps: layer(maps)),
        "roi_align": lambda maps, rois: ops.RoIAlign(2)(maps, rois),
        "roi_align's maximum": lambda maps, rois: ops.RoIAlign(2, pool_mode="max")(maps, rois),
        "rotated": lambda maps, rois: ops.RoIAlignRotated(2, 1.0)(maps, rois[:, [0, 1, 2, 3, 4, 1]]),
        "border_align": lambda maps, offsets: ops.BorderAlign(2)(maps, offsets[:, :4].flatten(2).mT.abs()),
    }
    export_cases.assert_exports(cases)


def points(ops):
    def stacked(points, point_counts, boxes, query_counts, rows):
        idx = ops.ball_query(0, 0.9, 3, points, boxes[:, :3].contiguous(), point_counts, query_counts)
        return idx, ops.grouping_operation(rows, idx, point_counts, query_counts)

    def assign_scores(feats, neighbours, locations):
        kernels = feats.mT.unflatten(2, (2, 2))
        return ops.assign_score_withk(locations[:, :, 0, 0], kernels, kernels * 2, neighbours.long())

    return {
        "sampling": lambda xyz, feats: ops.gather_points(feats, ops.furthest_point_sample(xyz, 4)),
        "by distances": lambda xyz: ops.furthest_point_sample_with_dist((xyz @ xyz.mT).contiguous(), 4),
        "ball": lambda xyz, centers, feats: ops.QueryAndGroup(0.7, 3)(xyz, centers, feats),
        "stacked": stacked,
        "knn": lambda xyz, centers: ops.knn(2, xyz, centers),
        "three_nn": lambda xyz, centers: ops.three_nn(centers, xyz),
        "interpolate": lambda feats, neighbours, shares: ops.three_interpolate(feats, neighbours, shares),
        "paconv": assign_scores,
        "chamfer": lambda xyz, centers: ops.chamfer_distance(xyz, centers),
    }


def boxes(ops):
    above = [0, 1, 3, 4, 6]
    return {
        "rotated": lambda boxes, others: ops.box_iou_rotated(boxes[:, above], others[:, above]),
        "quadri": lambda boxes, rows: ops.box_iou_quadri(
            boxes[:, [*range(7), 0]], torch.cat([rows, rows.flip(1) + 1], 1)
        ),
        "bev": lambda boxes, others: ops.boxes_overlap_bev(boxes, others),
        "3-D": lambda boxes, others: ops.boxes_iou3d(boxes, others),
        "paired": lambda scene_boxes: ops.diff_iou_rotated_3d(scene_boxes, scene_boxes + 0.1),
        "part": lambda xyz, scene_boxes: ops.points_in_boxes_part(xyz, scene_boxes),
        "all": lambda xyz, scene_boxes: ops.points_in_boxes_all(xyz, scene_boxes),
        "aware": lambda boxes, points, rows: ops.RoIAwarePool3d(2)(boxes, points, rows),
        "point pool": lambda xyz, feats, scene_boxes: ops.RoIPointPool3d(5)(xyz, feats.mT, scene_boxes),
    }


def test_models_of_points_and_boxes(ops, export_cases):
    """Not on an empty cloud, whose samples torch cannot gather either."""
    export_cases.assert_exports(points(ops) | boxes(ops), export_cases.OTHER_SIZES[:-1])
