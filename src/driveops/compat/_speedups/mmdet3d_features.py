"""From voxels to maps, in an export. The library takes the batch size from the last voxel."""

from typing import Any

from driveops.compat._speedup import Declined, Original
from driveops.compat._tracing import assume_rows


def extract_pts_feat(
    original: Original,
    detector: Any,
    voxel_dict: Any,
    points: Any = None,
    img_feats: Any = None,
    batch_input_metas: Any = None,
) -> Any:
    if not detector.with_pts_bbox:
        raise Declined("it has no head for points")
    layers = detector.pts_voxel_encoder, detector.pts_middle_encoder, detector.pts_backbone
    maps = _encode(*layers, voxel_dict, points, img_feats, batch_input_metas)
    return detector.pts_neck(maps) if detector.with_pts_neck else maps


def extract_feat(original: Original, detector: Any, batch_inputs_dict: Any) -> Any:
    layers = detector.voxel_encoder, detector.middle_encoder, detector.backbone
    maps = _encode(*layers, batch_inputs_dict["voxels"], batch_inputs_dict.get("points"))
    return detector.neck(maps) if detector.with_neck else maps


def extract_dynamic_feat(original: Original, detector: Any, batch_inputs_dict: Any) -> Any:
    voxels, batch_size = batch_inputs_dict["voxels"], _count(batch_inputs_dict.get("points"))
    features, coors = detector.voxel_encoder(voxels["voxels"], voxels["coors"])
    maps = detector.backbone(detector.middle_encoder(features, coors, batch_size))
    return detector.neck(maps) if detector.with_neck else maps


def _count(clouds: Any) -> int:
    if clouds is None:
        raise Declined("it was not given the clouds, whose number is the batch size")
    return len(clouds)


def _encode(encoder: Any, middle: Any, backbone: Any, voxels: Any, clouds: Any, *others: Any) -> Any:
    batch_size = _count(clouds)
    assume_rows(voxels["coors"])
    features = encoder(voxels["voxels"], voxels["num_points"], voxels["coors"], *others)
    return backbone(middle(features, voxels["coors"], batch_size))
