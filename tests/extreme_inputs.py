"""For each operator, usual arguments and their extremes: one outlier, all items equal, options at their ends.

`cases(n)` has about n * n items in each. suite/test_extremes.py holds small ones to the reference, and
tools/bench_extremes.py times large ones.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Case:
    operator: str
    usual: Arguments
    extremes: dict[str, Arguments]  # what each changes
    variables: tuple[str, ...] = ()  # the arguments that get a gradient


def cases(n: int) -> Iterator[Case]:
    """`n` is even, and 6 or more."""
    for family in _searches, _voxels, _boxes, _attentions, _convolutions, _crops, _poolings, _sparse:
        torch.manual_seed(0)
        yield from family(n)


def _equal(items: Tensor, item_axes: int = 1) -> Tensor:
    """Each item, which takes up the last axes, becomes the first."""
    return items[(0,) * (items.ndim - item_axes)].expand_as(items).clone()


def _with_outlier(items: Tensor, columns: slice = slice(None), value: float = 1e6) -> Tensor:
    items = items.clone()
    items.view(-1, items.shape[-1])[0, columns] = value
    return items


def _placed(usual: Arguments, *names: str, columns: slice = slice(None)) -> dict[str, Arguments]:
    """The two extremes of arguments whose rows are positions."""
    return {
        "all equal": {name: _equal(usual[name]) for name in names},
        "one outlier": {name: _with_outlier(usual[name], columns) for name in names},
    }


def _searches(n: int) -> Iterator[Case]:
    count, reach = n * n, (2 / n) ** (2 / 3)
    points = torch.rand(count, 3)
    clouds = {"points": points, "queries": points}
    ones = torch.ones(count, dtype=torch.int64)
    common = _placed(clouds, "points", "queries") | {
        "a cloud for each point": {"point_counts": ones, "query_counts": ones},
        "far queries": {"queries": points + 1e6},
    }
    sphere = {"points": F.normalize(torch.randn(count, 3), dim=1), "queries": torch.randn(count, 3) / 1000}
    yield Case("knn", clouds | {"k": 16}, common | {"k 1": {"k": 1}, "a sphere's centre": sphere})
    radii = {"radius infinite": {"radius": math.inf}, "radius tiny": {"radius": 1e-9}}
    shell = {"a thin shell": {"radius": 0.5, "min_radius": 0.4999}}
    yield Case("ball_query", clouds | {"radius": reach, "num_samples": 16}, common | radii | shell)
    rotations = torch.linalg.qr(torch.randn(count, 3, 3)).Q
    cylinders = {"rotations": rotations, "radius": reach, "height_range": (-reach, reach), "num_samples": 16}
    needles = {"needles": {"radius": 1e-6, "height_range": (-math.inf, math.inf)}}
    yield Case("cylinder_query", clouds | cylinders, common | radii | needles)
    x, y, z = points.T
    columns = {
        "constant columns first": F.pad(points, (3, 0)),
        "an outlier in those": _with_outlier(F.pad(points, (3, 0)), slice(3)),
        "a repeated column": torch.stack([x, x, x, y, z], dim=1) / torch.tensor([3, 3, 3, 1, 1]).sqrt(),
        "16 columns": torch.rand(count, 16),
    }
    wide = {name: {"points": rows, "queries": rows} for name, rows in columns.items()}
    yield Case("radius_pairs", clouds | {"radius": reach, "max_neighbors": 16}, common | radii | wide)

    sampling = {"points": points, "num_samples": count // 4}
    few = {"all points": {"num_samples": count}, "a sphere": {"points": sphere["points"]}}
    yield Case("furthest_point_sample", sampling, _placed(sampling, "points") | few)
    matrix = {"distances": torch.cdist(points[None, : 4 * n], points[None, : 4 * n]), "num_samples": n}
    yield Case("furthest_point_sample_from_distances", matrix, _placed(matrix, "distances"))

    groups = {"features": torch.randn(1, count, 16), "indices": torch.randint(count, (1, count, 3))}
    one_row = {"all equal": {"indices": 0 * groups["indices"]}, "1 channel": {"features": x.view(1, -1, 1)}}
    yield Case("group_points", groups, one_row, ("features",))
    yield Case("interpolate_points", groups | {"weights": points[None]}, one_row, ("features", "weights"))


def _voxels(n: int) -> Iterator[Case]:
    count = 4 * n * n
    grid = {
        "points": torch.rand(count, 4),
        "voxel_size": (1 / n, 1 / n, 1),
        "point_range": (0, 0, 0, 1, 1, 1),
    }
    common = _placed(grid, "points") | {
        "one cell": {"voxel_size": (1, 1, 1)},
        "2^21 cells a side": {"voxel_size": (2**-21,) * 3},
        "a cloud for each point": {"point_counts": torch.ones(count, dtype=torch.int64)},
    }
    limits = {"one voxel": {"max_voxels": 1}, "no real limit": {"max_voxels": 2**30}}
    yield Case("voxel_coords", grid, common)
    yield Case("voxelize_dynamic", grid, common | limits)
    yield Case("voxelize", grid | {"max_points": 8}, common | limits)
    voxels = {
        "features": torch.randn(count, 16),
        "indices": torch.randint(n * n, (count,)),
        "num_voxels": n * n,
    }
    crowded = {"indices": 0 * voxels["indices"]}
    extremes = {"all equal": crowded, "their mean": crowded | {"mode": "mean"}}
    yield Case("voxel_reduce", voxels, extremes, ("features",))


def _cars(count: int, side: float) -> Tensor:
    spread = torch.tensor([side, side, 0.2, 1, 0.5, 0.2, 2 * math.pi])
    return torch.tensor([0, 0, 0, 4, 1.6, 1.5, 0]) + torch.rand(count, 7) * spread


def _corners(boxes: Tensor) -> Tensor:
    centres, halves = torch.complex(boxes[:, 0], boxes[:, 1]), torch.complex(boxes[:, 3], boxes[:, 4]) / 2
    corners = torch.stack([halves, -halves.conj(), -halves, halves.conj()]) * (1j * boxes[:, 6]).exp()
    return torch.view_as_real((centres + corners).T).flatten(1)


def _boxes(n: int) -> Iterator[Case]:
    cars, crowd = _cars(n * n, 2 * n), _cars(n * n, 2)
    scenes = {
        "all equal": _equal(cars),
        "one far box": _with_outlier(cars, slice(2)),
        "one huge box": _with_outlier(cars, slice(3, 6)),
    }
    rotated = [0, 1, 3, 4, 6]
    for name, columns in {"nms_bev": [*range(7)], "nms_rotated": rotated, "nms_cxcywh": rotated[:4]}.items():
        extremes: dict[str, Arguments] = {key: {"boxes": boxes[:, columns]} for key, boxes in scenes.items()}
        for threshold in 0, 0.9, 0.99, 1:
            extremes[f"a crowd at {threshold}"] = {"boxes": crowd[:, columns], "iou_threshold": threshold}
        extremes["all equal at 1"] = extremes["all equal"] | {"iou_threshold": 1}
        extremes["a label each"] = extremes["all equal"] | {"labels": torch.randperm(n * n)}
        concentric = cars * torch.tensor([0, 0, 0, 1, 1, 1, 0])
        extremes["one centre at 0.99"] = {"boxes": concentric[:, columns], "iou_threshold": 0.99}
        extremes["equal scores"] = {"scores": torch.ones(n * n)}
        yield Case(
            name, {"boxes": cars[:, columns], "scores": torch.rand(n * n), "iou_threshold": 0.5}, extremes
        )

    def pairs(boxes: Tensor, name: str) -> Arguments:
        forms = {
            "box_iou_3d": boxes,
            "box_iou_rotated": boxes[:, rotated],
            "box_iou_quadrilateral": _corners(boxes),
        }
        return {"boxes1": forms[name][: 4 * n], "boxes2": forms[name][: 4 * n]}

    for name in "box_iou_3d", "box_iou_rotated", "box_iou_quadrilateral":
        yield Case(name, pairs(cars, name), {key: pairs(boxes, name) for key, boxes in scenes.items()})

    scene = {"points": _cars(n * n, 2 * n)[None, :, :3], "boxes": cars[None, :n]}
    extremes = {key: {"boxes": boxes[None, :n]} for key, boxes in scenes.items()}
    extremes["all points in all boxes"] = extremes["all equal"] | {"points": scenes["all equal"][None, :, :3]}
    yield Case("points_in_boxes", scene, extremes)
    yield Case("points_in_boxes_mask", scene, extremes)
    yield Case("sample_points_in_boxes", scene | {"num_samples": 16}, extremes)
    pooling = scene | {"features": torch.randn(1, n * n, 16), "output_size": 4}
    limits = {"one cell": {"output_size": 1}, "no real limit": {"max_points": 2**30}}
    yield Case("roi_aware_pool_3d", pooling, extremes | limits, ("features",))

    anchors = {
        "boxes": torch.rand(n * n, 4) * n,
        "featmap_size": (n, n),
        "stride": (1, 1),
        "num_base_anchors": 9,
    }
    yield Case("anchor_response_flags", anchors, _placed(anchors, "boxes"))


def _attentions(n: int) -> Iterator[Case]:
    """With fewer channels a head, the samples stay as many."""
    level = {"spatial_shapes": torch.tensor([[n, n]]), "level_start_index": torch.tensor([0])}
    variables = "sampling_locations", "weights"
    usual = level | {
        "value": torch.randn(1, n * n, 2, 32),
        "sampling_locations": torch.rand(1, n * n, 2, 1, 4, 2),
        "weights": torch.rand(1, n * n, 2, 1, 4),
    }
    heads = {f"heads of {size}": {"value": torch.randn(1, n * n, 2, size)} for size in (1, 4)}
    pixels = usual | {"sampling_locations": (usual["sampling_locations"] * n).long()}
    for name, own in ("deformable_attention", usual), ("geometric_kernel_attention", pixels):
        one_query = {
            "sampling_locations": own["sampling_locations"].view(1, 1, 2, 1, -1, 2),
            "weights": own["weights"].view(1, 1, 2, 1, -1),
        }
        extremes = _placed(own, "sampling_locations") | heads | {"one query": one_query}
        yield Case(
            name, own, extremes, ("value", *(key for key in variables if own[key].is_floating_point()))
        )

    usual = {
        "features": torch.randn(1, n * n, 64),
        "spatial_shapes": torch.tensor([[[n, n]]]),
        "level_start_index": torch.tensor([[0]]),
        "sampling_locations": torch.rand(1, n, n, 1, 2),
        "weights": torch.rand(1, n, n, 1, 1, 2),
    }
    groups = {f"groups of {size}": {"weights": torch.rand(1, n, n, 1, 1, 64 // size)} for size in (1, 4, 64)}
    yield Case(
        "deformable_aggregation",
        usual,
        _placed(usual, "sampling_locations") | groups,
        ("features", *variables),
    )

    usual = {
        "feature_maps": [torch.randn(1, 2, n, n, 32)],
        "sampling_locations": torch.rand(1, n * n, 4, 3),
        "weights": torch.rand(1, n * n, 4, 1),
    }
    narrow = {"1 channel": {"feature_maps": [torch.randn(1, 2, n, n, 1)]}}
    yield Case("multi_view_sample", usual, _placed(usual, "sampling_locations") | narrow, variables)

    usual = {"input": torch.randn(1, 16, 4, n, n), "grid": torch.rand(1, n, n, 4, 3) * 2 - 1}
    extremes = _placed(usual, "grid") | {"1 channel": {"input": torch.randn(1, 1, 4, n, n)}}
    extremes["reflected from afar"] = {"grid": usual["grid"] * 1000, "padding_mode": "reflection"}
    yield Case("grid_sample_3d", usual, extremes, ("input", "grid"))


def _convolutions(n: int) -> Iterator[Case]:
    def grouped(per_offset_group: int, per_group: int) -> Arguments:
        offset = torch.randn(1, 18 * 32 // per_offset_group, n // 2, n)
        return {"offset": offset, "weight": torch.randn(32, per_group, 3, 3)}

    usual = {"input": torch.randn(1, 32, n // 2, n), "padding": 1} | grouped(32, 32)
    extremes = _placed(usual, "offset")
    for size in 1, 2, 4, 8:
        extremes[f"offset groups of {size}"] = grouped(size, 32)
        extremes[f"weight groups of {size}"] = grouped(32, size)
        extremes[f"both of {size}"] = grouped(size, size)
    yield Case("deform_conv2d", usual, extremes, ("input", "offset", "weight"))


def _crops(n: int) -> Iterator[Case]:
    input = torch.randn(1, 32, n, n)
    centres, sides = torch.rand(4 * n, 2) * n, 2 + torch.rand(4 * n, 2) * 12
    corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=1)
    rotated = torch.cat([centres, sides, torch.randn(4 * n, 1)], dim=1)
    for name, rois in ("roi_align", F.pad(corners, (1, 0))), ("roi_align_rotated", F.pad(rotated, (1, 0))):
        extremes: dict[str, Arguments] = {
            "all equal": {"rois": _equal(rois)},
            "one huge RoI": {"rois": _with_outlier(rois, slice(3, 5), 20 * n)},
            "one bin": {"output_size": 1},
            "1 channel": {"input": input[:, :1]},
        }
        if name == "roi_align":
            extremes["its maximum"] = extremes["one huge RoI"] | {"mode": "max"}
        yield Case(name, {"input": input, "rois": rois, "output_size": 7}, extremes, ("input",))
    borders = {"input": input, "boxes": corners[None].repeat(1, n // 4, 1), "pool_size": 10}
    extremes = _placed(borders, "boxes", columns=slice(2, 4)) | {"1 channel": {"input": input[:, :4]}}
    yield Case("border_align", borders, extremes, ("input",))


def _poolings(n: int) -> Iterator[Case]:
    count = 4 * n * n
    coords = F.pad(torch.randint(n, (count, 2)), (0, 2))
    usual = {"feats": torch.randn(count, 16), "coords": coords, "grid_size": (1, 1, n, n)}
    yield Case("bev_pool", usual, {"all equal": {"coords": 0 * coords}}, ("feats",))

    indices = {name: torch.randint(n * n, (count,)) for name in ("feat_index", "depth_index", "cell_index")}
    usual = {"feats": torch.randn(n * n, 16), "depth": torch.rand(n * n), "grid_size": (1, 1, n, n)} | indices
    extremes = {f"one {name}": {name: 0 * index} for name, index in indices.items()}
    yield Case("bev_pool_weighted", usual, extremes, ("feats", "depth"))

    maps = {"feats": torch.randn(1, 1, 16, 4, n), "depth": torch.rand(1, 1, n, 4, n), "grid_size": (1, n, n)}
    frustum = {
        "depth_bins": torch.linspace(1, 50, n),
        "intrinsics": torch.tensor([[[[560.0, 0, 352], [0, 560, 128], [0, 0, 1]]]]),
        "camera_to_ego": torch.tensor([[[[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 1.5], [0, 0, 0, 1]]]]),
        "image_size": (256, 704),
        "point_range": (-54, -54, -10, 54, 54, 10),
        "grid_size": (1, n, n),
    }
    extremes = {"all equal": {"depth_bins": torch.full((n,), 1e-3)}}
    extremes["one outlier"] = {"depth_bins": _with_outlier(frustum["depth_bins"], slice(1))}
    yield Case("lift_splat", maps | frustum, extremes, ("feats", "depth"))
    frustum |= {"featmap_size": (4, n)}
    yield Case("frustum_cells", frustum, extremes)
    cells = driveops.frustum_cells(**frustum)
    extremes = {
        "all equal": {"cells": torch.zeros(cells.shape).int()},
        "scattered": {"cells": torch.randint(n * n, cells.shape).int()},
    }
    yield Case("frustum_pool", maps | {"cells": cells}, extremes, ("feats", "depth"))


def _sparse(n: int) -> Iterator[Case]:
    count = n * n
    sites = torch.stack(torch.unravel_index(torch.randperm(4 * count)[:count], (1, 4, n, n)), dim=1).int()
    line = F.pad(torch.arange(count, dtype=torch.int32)[:, None], (3, 0))
    usual = {"coords": sites, "spatial_shape": (4, n, n), "batch_size": 1, "kernel_size": 3}
    huge = {"spatial_shape": (2**15,) * 3}
    extremes: dict[str, Arguments] = {
        "one outlier": huge | {"coords": _with_outlier(sites, slice(1, 4), 2**15 - 1)},
        "a line": {"coords": line, "spatial_shape": (4, 4, count)},
        "a sample for each site": {"coords": line.flip(1), "batch_size": count},
        "a kernel of 1": {"kernel_size": 1},
        "a wide dilation": huge | {"dilation": 1000},
    }
    yield Case("submanifold_rules", usual, extremes)
    strides = {"stride 1": {"stride": 1}, "a wide stride": {"stride": 1000}}
    yield Case("strided_rules", usual | {"stride": 2, "padding": 1}, extremes | strides)

    rules = driveops.submanifold_rules(sites, (4, n, n), 1, 3)
    full = torch.stack([torch.randperm(count) for _ in range(27)]).int()
    extremes = {"no pairs": {"rules": torch.full_like(rules, -1)}, "all pairs": {"rules": full}}
    yield Case("inverse_rules", {"rules": rules, "num_inputs": count}, extremes)
    usual = {"features": torch.randn(count, 16), "rules": rules}
    narrow = {"features": torch.randn(count, 1)}
    yield Case("sparse_max_pool", usual, extremes | {"1 channel": narrow}, ("features",))
    extremes = extremes | {"1 channel": narrow | {"weight": torch.randn(1, 27, 1)}}
    yield Case("sparse_conv", usual | {"weight": torch.randn(16, 27, 16)}, extremes, ("features", "weight"))
