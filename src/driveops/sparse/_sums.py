"""The sum of two sparse tensors, which `SparseConvTensor` describes."""

import math
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor

from driveops import _tensor_versions as versions
from driveops.points._voxel_reduce import voxel_reduce
from driveops.sparse._indices_cache import poison_unless_equal
from driveops.sparse._site_keys import number_sites
from driveops.sparse._sites import Sites

if TYPE_CHECKING:
    from driveops.sparse._tensor import SparseConvTensor

_Tensor = TypeVar("_Tensor", bound="SparseConvTensor")


def add(first: _Tensor, second: "SparseConvTensor") -> _Tensor:
    (sites, unverified), (others, others_unverified) = first._current_sites(), second._current_sites()
    layout, others_layout = (
        (each.batch_size, *each.spatial_shape, each.features.shape[1]) for each in (first, second)
    )
    if layout != others_layout:
        raise ValueError(
            "SparseConvTensor: + needs the same batch_size, spatial_shape and channels, got "
            f"{list(layout)} and {list(others_layout)}"
        )
    if sites is others or _have_equal_coords(sites, others):
        total = first.replace_feature(first.features + second.features)
    elif sites.source is not None and sites.source is others.source:  # unless it was written in between
        is_same = (sites.coords == others.coords).all()
        total = first.replace_feature((first.features + second.features).where(is_same, math.nan))
    else:
        total = _add_on_union(first, sites, others, second.features)
    for indices, each in (unverified, sites), (others_unverified, others):
        if indices is not None:
            total.features = total.features.contiguous()
            poison_unless_equal(indices, each.coords, [total.features])
    if second._overflows or (others.overflows and others is not sites):
        total._overflows = (*total._overflows, second.has_overflowed())
    return total


def _add_on_union(first: _Tensor, sites: Sites, others: Sites, others_features: Tensor) -> _Tensor:
    coords, grid = torch.cat([sites.coords, others.coords]), (sites.spatial_shape, sites.batch_size)
    first_rows, numbers = number_sites(coords, *grid, sites.padded or others.padded)
    both = torch.cat([first.features, others_features])
    features = voxel_reduce(both, numbers, first_rows.shape[0], mode="sum")
    union = Sites(coords[first_rows].to(sites.coords.dtype), *grid, padded=False, are_checked=True)
    if _have_equal_coords(sites, union):
        return first.replace_feature(features)
    union.overflows = sites.overflows
    total = first._moved_to(union, features)
    total._steps = {}
    return total


def _have_equal_coords(first: Sites, second: Sites) -> bool:
    """False where a graph is being built, which cannot ask."""
    if torch.compiler.is_compiling() or versions.stream_state(first.coords).is_captured:
        return False
    return first.padded == second.padded and torch.equal(first.coords, second.coords)
