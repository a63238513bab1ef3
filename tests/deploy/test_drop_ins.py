"""The drop-ins' forward functions and the modules of `driveops.nn` export with dynamic sizes."""

from importlib import import_module

import pytest
import torch
from export_cases import OTHER_SIZES, assert_exports, of_layer
from onnx_graphs import Calling, Session, export
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from driveops import nn


def compat(name):
    return import_module(f"driveops.compat._{name}")


def filled(function, before, *buffers, after=()):
    """As a wrapper calls a compiled function: it keeps the buffers, and drops what is returned."""
    function(*before, *buffers, *after)
    return buffers


def bounds(counts):
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def named(*cases):
    return {case.__name__: case for case in cases}


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def openpcdet_points():
    batch, stack = compat("openpcdet.pointnet2_batch"), compat("openpcdet.pointnet2_stack")

    def set_abstraction(xyz, centers, feats):
        (b, n, _), m = xyz.shape, centers.shape[1]
        [idx] = filled(batch.ball_query_wrapper, (b, n, m, 0.7, 3, centers, xyz), ints(b, m, 3))
        return filled(batch.group_points_wrapper, (b, 4, n, m, 3, feats, idx), xyz.new_empty(b, 4, m, 3))

    def propagation(xyz, centers, feats):
        (b, n, _), m = xyz.shape, centers.shape[1]
        dist2, idx = filled(batch.three_nn_wrapper, (b, m, n, centers, xyz), centers.clone(), ints(b, m, 3))
        inputs = b, 4, n, m, feats, idx, 1 / (1 + dist2)
        return filled(batch.three_interpolate_wrapper, inputs, xyz.new_empty(b, 4, m))

    def stacked_abstraction(points, point_counts, boxes, query_counts, rows):
        m, clouds = boxes.shape[0], (boxes[:, :3], query_counts, points, point_counts)
        [idx] = filled(stack.ball_query_wrapper, (0, m, 0.9, 3, *clouds), ints(m, 3))
        inputs = 0, m, 4, 3, rows, point_counts, idx, query_counts
        return idx, *filled(stack.group_points_wrapper, inputs, rows.new_empty(m, 4, 3))

    def stacked_propagation(points, point_counts, boxes, query_counts, rows):
        m, clouds = boxes.shape[0], (boxes[:, :3], query_counts, points, point_counts)
        dist2, idx = filled(stack.three_nn_wrapper, clouds, rows.new_empty(m, 3), ints(m, 3))
        return filled(stack.three_interpolate_wrapper, (rows, idx, 1 / (1 + dist2)), rows.new_empty(m, 4))

    def sampling(xyz):
        sample = compat("openpcdet.sampling").farthest_point_sampling_wrapper
        return filled(sample, (*xyz.shape[:2], 5, xyz, xyz[..., 0]), ints(xyz.shape[0], 5))

    def stacked_sampling(points, point_counts, query_counts, scores):
        sample = compat("openpcdet.stack_sampling").stack_farthest_point_sampling_wrapper
        return filled(sample, (points, points, point_counts), ints(*scores.shape), after=[query_counts])

    def voxel_query(points, boxes, maps):
        (h, w), m = maps.shape[2:], boxes.shape[0]
        grid = (maps > 0).int() * points.shape[0] - 1  # the last point, or none
        inputs = m, 4, h, w, 3, 2.0, 1, 1, 1, boxes[:, :3], points, ints(m, 4), grid
        return filled(compat("openpcdet.voxel_query").voxel_query_wrapper, inputs, ints(m, 3))

    def ranks(groups):
        return filled(compat("openpcdet.ingroup_inds").forward, [groups], torch.zeros_like(groups))

    stacked = stacked_abstraction, stacked_propagation, stacked_sampling
    return named(set_abstraction, propagation, sampling, *stacked, voxel_query, ranks)


def openpcdet_boxes():
    iou3d, aware = compat("openpcdet.iou3d_nms"), compat("openpcdet.roiaware_pool3d")

    def suppression(boxes):
        keep = torch.empty(boxes.shape[0], dtype=torch.int64)
        return keep[: iou3d.nms_gpu(boxes, keep, 0.1)]

    def overlaps(boxes, others):
        return filled(
            iou3d.boxes_iou_bev_gpu, (boxes, others), boxes.new_zeros(boxes.shape[0], others.shape[0])
        )

    def owners(scene_boxes, xyz):
        return filled(aware.points_in_boxes_gpu, (scene_boxes, xyz), ints(*xyz.shape[:2]))

    def part_pooling(boxes, points, rows):
        cells = boxes.shape[0], 2, 2, 2
        inputs = boxes, points, rows, ints(*cells, 4), ints(*cells, 5)
        return filled(aware.forward, inputs, rows.new_zeros(*cells, 4), after=[0])

    def point_pooling(xyz, scene_boxes, feats):
        buffers = xyz.new_zeros(*scene_boxes.shape[:2], 5, 7), ints(*scene_boxes.shape[:2])
        return filled(compat("openpcdet.roipoint_pool3d").forward, (xyz, scene_boxes, feats.mT), *buffers)

    return named(suppression, overlaps, owners, part_pooling, point_pooling)


def vendored():
    def runs(groups):
        """Intervals of one row."""
        return torch.ones_like(groups), torch.arange(groups.shape[0])

    def bevfusion(rows, cells, groups, maps):
        return compat("vendored.bev_pool").bev_pool_forward(
            rows, cells, *runs(groups), maps.shape[0], 1, 3, 3
        )

    def flashocc(rows, cells, groups, maps):
        pool = compat("vendored.flashocc_pools").bev_max_pool_forward
        return pool(rows, cells, *runs(groups), maps.shape[0], 1, 3, 3)

    def bevdet(rows, cells, groups):
        out, (lengths, starts) = rows.new_zeros(1, 1, 2, 2, 4), runs(groups)
        ranks = starts, starts.flip(0), cells[:, 0], lengths, starts
        return filled(
            compat("vendored.bev_pool_v2").bev_pool_v2_forward, (rows[:, 0], rows), out, after=ranks
        )

    def bevdepth(xyz, feats):
        b, n, _ = xyz.shape
        pool = compat("vendored.voxel_pooling_train").voxel_pooling_train_forward_wrapper
        return filled(pool, (b, n, 4, 2, 2, 1, xyz.int(), feats.mT), xyz.new_zeros(b, 2, 2, 4), ints(b, n, 3))

    def bevdepth_inference(maps, offsets):
        b, _, h, w = maps.shape
        pool = compat("vendored.voxel_pooling_inference").voxel_pooling_inference_forward_wrapper
        cells = offsets.unflatten(1, (1, 6, 3)).movedim(3, -1).int()
        return filled(
            pool, (b, 1, 6, h, w, 4, 2, 2, 1, cells, offsets[:, :6], maps), maps.new_zeros(b, 2, 2, 4)
        )

    def gaussianformer(value, levels, locations, weights):
        aggregate = compat("vendored.deformable_aggregation").deformable_aggregation_forward
        features = value.flatten(2)[:, None]
        return aggregate(features, levels, ints(1), locations[:, :, 0, :, 0], weights[:, :, :1, :, :2])

    def sparsebev(maps, centers, shares):
        sample = compat("vendored.msmv_sampling").msmv_sampling_forward
        return sample(maps.movedim(1, -1)[:, None], centers[:, :, None] / 2, shares[:, :, None, :1])

    def internimage(maps, offsets):
        offsets = offsets.movedim(1, -1)
        inputs = maps.movedim(1, -1), offsets, offsets[..., :9].sigmoid()
        return compat("vendored.dcnv3").dcnv3_forward(*inputs, 3, 3, 1, 1, 1, 1, 1, 1, 1, 4, 1.0, 256)

    def dfa3d(value, levels, locations, weights):
        steps, shapes = compat("vendored.dfa3d"), torch.nn.functional.pad(levels, (0, 1), value=2)
        in_3d = torch.cat([locations, weights[..., None]], dim=-1)
        scores = steps.ms_depth_score_sample_forward(value, shapes, ints(1), in_3d, 64)
        return steps.wms_deform_attn_forward(value, levels, ints(1), locations, weights, scores, 64)

    poolings = bevfusion, flashocc, bevdet, bevdepth, bevdepth_inference
    return named(*poolings, gaussianformer, sparsebev, internimage, dfa3d)


def scatters():
    theirs, mx = compat("torch_scatter.scatter"), compat("mx_driving.scatter")
    segment_csr = compat("torch_scatter.segments").segment_csr
    return {
        "sum": lambda rows, groups: theirs.scatter_sum(rows, groups, 0),
        "mean": lambda feats, groups, scores: theirs.scatter_mean(
            feats, groups, dim_size=scores.shape[0] + 1
        ),
        "max": lambda rows, groups: theirs.scatter_max(rows, groups, 0),
        "min of each": lambda rows, cells: theirs.scatter_min(rows, cells, 0, out=rows.new_zeros(3, 4)),
        "sum of integers": lambda groups: theirs.scatter_sum(groups, groups),
        "softmax": lambda rows, groups: theirs.scatter_softmax(rows, groups, 0),
        "csr": lambda rows, point_counts: segment_csr(rows, point_counts.cumsum(0), reduce="max"),
        "index_add": lambda feats, cells: feats.new_ones(*feats.shape[:2], 3).index_add(
            -1, cells[:, 0], feats, alpha=2
        ),
        "mx max": lambda rows, groups: mx.scatter_max(rows, groups),
        "mx mean": lambda rows, groups: mx.scatter_mean(rows, groups),
        "mx add": lambda rows, cells: mx.scatter_add(rows, cells[:, 0], rows.new_ones(3, 4)),
        "dynamic_scatter": lambda rows, cells: compat("mmcv.voxels").dynamic_point_to_voxel_forward(
            rows, cells.where(rows < 1.5, -1), "max"
        ),
    }


def mx_driving():
    near, overlap, sampling = (compat(f"mx_driving.{name}") for name in ("neighbours", "overlap", "sampling"))
    nms, inside, grouping = (compat(f"mx_driving.{name}") for name in ("nms", "box_points", "grouping"))
    layers, lines = compat("mx_driving.layers"), compat("mx_driving.trajectories")

    return {
        "knn": lambda xyz, centers: near.knn(2, xyz, centers),
        "three_nn": lambda xyz, centers: near.three_nn(centers, xyz),
        "sampling": lambda xyz: near.furthest_point_sampling(xyz, 4),
        "radius": lambda points, boxes, point_counts, query_counts: near.radius(
            points, boxes[:, :3], bounds(point_counts), bounds(query_counts), 0.9, 4
        ),
        "cylinder": lambda xyz, centers: near.cylinder_query(
            1.0, -1.0, 1.0, 3, centers, xyz, centers.repeat(1, 1, 3) / 3
        ),
        "group": lambda feats, neighbours: grouping.group_points(feats, neighbours),
        "interpolate": lambda feats, neighbours, shares: grouping.three_interpolate(
            feats, neighbours, shares
        ),
        "nms3d": lambda boxes, scores: (nms.nms3d(boxes, scores, 0.1), nms.nms3d_normal(boxes, scores, 0.1)),
        "iou_bev": lambda boxes, others: overlap.boxes_iou_bev(boxes, others),
        "rotated_iou": lambda boxes, others: overlap.npu_rotated_iou(
            boxes[None, :, :5].abs(), others[None, :, :5].abs()
        ),
        "in_box": lambda scene_boxes, xyz: (
            inside.points_in_box(scene_boxes, xyz),
            inside.points_in_boxes_all(scene_boxes, xyz),
        ),
        "kernel_attention": lambda value, levels, locations, weights: sampling.geometric_kernel_attention(
            value, levels, ints(1), locations * 5, weights
        ),
        "deform_conv": lambda maps, offsets: sampling.deform_conv2d(
            maps, offsets, torch.ones(2, 4, 3, 3), padding=1
        ),
        "graph_softmax": lambda rows, groups: layers.graph_softmax(rows, groups),
        "hypot": lambda rows: layers.hypot(rows, rows + 1),
        "leaky": lambda maps: layers.npu_fused_bias_leaky_relu(maps, torch.ones(4)),
        "matmul": lambda locations: layers.npu_batch_matmul(locations, locations[..., :1, :].mT),
        "frenet": lambda locations: lines.cartesian_to_frenet(locations[:, :, 0, 0], locations[:, :, 1, 0]),
        "chamfer": lambda xyz, centers: compat("chamferdist.chamfer").ChamferDistance()(centers, xyz)[-1],
    }


def flash_attention():
    flash = compat("flash_attn.attention")

    def dense(rows, boxes):
        keys = boxes[None, :, None, :2]
        return flash.flash_attn_func(rows.view(1, -1, 2, 2), keys, keys.flip(3), causal=True)

    def ragged(boxes, query_counts, rows, point_counts):
        inputs = (
            boxes[:, None, :2],
            rows.view(-1, 2, 1, 2),
            bounds(query_counts),
            bounds(point_counts),
            9,
            9,
            0.0,
        )
        return [
            flash.flash_attn_unpadded_kvpacked_func(*inputs),
            flash.flash_attn_unpadded_kvpacked_func(*inputs, causal=True),
            flash.flash_attn_varlen_kvpacked_func(*inputs, causal=True),
        ]

    return named(dense, ragged)


def modules():
    grid = {"voxel_size": (0.5, 0.5, 2), "point_range": (0, 0, 0, 2, 1.5, 2)}

    def rig(maps):
        """One camera, which looks along z."""
        intrinsics = torch.tensor([[4.0, 0, 1], [0, 4, 1], [0, 0, 1]])
        return (each.expand(maps.shape[0], 1, -1, -1) for each in (intrinsics, torch.eye(4)))

    def read_cameras(layer, maps, places):
        query = places.flatten(2)[..., [0, 1, 2, 0]]
        return layer(query, [maps[:, None]], places, *rig(maps), image_size=(8, 8))

    def read_points(layer, maps, centers):
        return read_cameras(layer, maps, centers[:, :, None])

    def voxels(layer, points, point_counts):
        sparse = layer(points, point_counts)
        return sparse.features, sparse.indices

    def attend(layer, value, levels, locations):
        query = locations[:, :, 0, 0, :2].flatten(2)
        return layer(
            query, value=value.flatten(2), reference_points=locations[:, :, 0, :, 0], spatial_shapes=levels
        )

    lift = nn.LiftSplat(4, 3, depth_bins=[0.4, 1.1], point_range=grid["point_range"], grid_size=(1, 3, 4))
    return {
        "PillarEncoder": of_layer(nn.PillarEncoder(3, 4, **grid), lambda layer, xyz: layer(xyz)),
        "VoxelEncoder": of_layer(nn.VoxelEncoder(3, 4, **grid), voxels),
        "RoIAlign": lambda maps, rois: nn.RoIAlign(2, mode="max")(maps, rois),
        "RoIAlignRotated": lambda maps, rois: nn.RoIAlignRotated(2, 1.0)(maps, rois[:, [0, 1, 2, 3, 4, 1]]),
        "BorderAlign": lambda maps, offsets: nn.BorderAlign(2)(maps, offsets[:, :4].flatten(2).mT.abs()),
        "Modulated": of_layer(nn.ModulatedDeformConv2dPack(4, 2, 3, 2, 1), lambda layer, maps: layer(maps)),
        "Attention": of_layer(nn.MultiScaleDeformableAttention(4, 2, 1, 2, batch_first=True), attend),
        "LiftSplat": of_layer(lift, lambda layer, maps: layer(maps[:, None], *rig(maps), image_size=(8, 8))),
        "Aggregation": of_layer(
            nn.DeformableAggregation(4, 2, 1, 1),
            lambda layer, maps, scene_boxes: read_cameras(layer, maps, scene_boxes),
        ),
        "CrossAttention": of_layer(nn.SpatialCrossAttention(4, 2, 1, 2), read_points),
        "Capacity": of_layer(nn.SpatialCrossAttention(4, 2, 1, 2, capacity=10), read_points),
    }


_SLOWER = openpcdet_points, openpcdet_boxes, vendored, mx_driving, flash_attention, modules


@pytest.mark.parametrize(
    "cases", [scatters, *(pytest.param(each, marks=pytest.mark.redundant) for each in _SLOWER)]
)
def test_a_graph_gives_torchs_results_at_other_sizes(cases):
    """torch's translation of attention raises for no queries or no keys."""
    assert_exports(cases(), OTHER_SIZES[:2] if cases is flash_attention else OTHER_SIZES)


def test_a_scatters_bad_index_is_an_error_in_the_runtime():
    scatter, rows = compat("torch_scatter.scatter").scatter_sum, torch.ones(2, 3)
    model = Calling(lambda rows, index: scatter(rows, index, 0, dim_size=4))
    session = Session(export(model, (rows, torch.tensor([0, 3])), custom_nodes=True))
    for index in [0, 4], [-1, 0]:
        with pytest.raises(InvalidArgument, match="scatter_sum: index must be at least 0, and below"):
            session(rows, torch.tensor(index))
