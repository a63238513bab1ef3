"""What the layers share whose queries read the feature pyramids of several cameras."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.camera._pack_feature_maps import pack_feature_maps
from driveops.nn._checks import check_shape


def check_queries(
    layer: str, embed_dims: int, query: Tensor, pos: Tensor | None, identity: Tensor | None
) -> None:
    check_shape(layer, "query", query, ("B", None), ("Q", None), ("E", embed_dims))
    batch, others = ("B", query.shape[0]), (("Q", query.shape[1]), ("E", embed_dims))
    if pos is not None:
        check_shape(layer, "query_pos", pos, shared_or(batch, pos), *others)
    if identity is not None:
        check_shape(layer, "identity", identity, batch, *others)


def shared_or(batch: tuple[str, int], tensor: Tensor) -> tuple[str, int]:
    """The first axis of a tensor that may also be one for all samples."""
    return ("", 1) if isinstance(tensor, Tensor) and tensor.shape[:1] == (1,) else batch


def packed_pyramid(
    layer: str, feature_maps: Sequence[Tensor], query: Tensor, intrinsics: Tensor, num_levels: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The results of `pack_feature_maps`, which `feature_maps` may be already, checked against the others."""
    if not isinstance(feature_maps, list | tuple) or not all(
        isinstance(each, Tensor) for each in feature_maps
    ):
        raise ValueError(
            f"{layer}: feature_maps must be a list of [B, N, E, H, W] tensors or the results of "
            f"pack_feature_maps, got a {type(feature_maps).__name__} that is neither"
        )
    is_packed = len(feature_maps) == 3 and [each.dim() for each in feature_maps] == [3, 3, 2]
    features, shapes, starts = feature_maps if is_packed else pack_feature_maps(feature_maps)
    actual = features.shape[0], features.shape[2], shapes.shape[1]
    if actual != (query.shape[0], query.shape[2], num_levels):
        raise ValueError(
            f"{layer}: feature_maps must be of B={query.shape[0]}, E={query.shape[2]} and L={num_levels}, "
            f"got B={actual[0]}, E={actual[1]} and L={actual[2]}"
        )
    cameras = ("B", features.shape[0]), ("N", shapes.shape[0])
    check_shape(layer, "intrinsics", intrinsics, *cameras, ("3 or 4", None), ("3 or 4", None))
    return features, shapes, starts


def widened(tensor: Tensor) -> Tensor:
    """In float32 or more. Half types cannot tell the pixels of a large map apart."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def nan_where_unprojected(sampled: Tensor, depth: Tensor) -> Tensor:
    """The samplers skip a NaN location, which would hide a bad point, or on CUDA a refused camera."""
    return sampled.masked_fill(depth.isnan().flatten(2).any(dim=2, keepdim=True), math.nan)
