"""Between native rules and mmcv's pairs, with what has been built remembered for as long as its tensor lives.

`pairs` is `[K, 2, N]`: for each tap, its input rows above its output rows, `counts[k]` of each and then -1.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from driveops.compat._common.arguments import require_axes
from driveops.compat._mmcv.sparse_geometry import Geometry, build_rules
from driveops.sparse._rules import inverse_rules


class _Source(NamedTuple):
    """The rules that pairs were made from. They hold until torch counts a write into the pairs or counts."""

    rules: Tensor
    is_mirrored: bool
    counts: Tensor
    versions: tuple[int, int]


class _Submanifolds(NamedTuple):
    """The pairs that were built on a tensor of indices, when it had the values of the private `coords`."""

    coords: Tensor
    pairs: dict[Geometry, Tensor]


_SOURCES = WeakIdKeyDictionary()  # of pairs
_SUBMANIFOLDS = WeakIdKeyDictionary()  # of indices


def build_pairs(operator: str, coords: Tensor, geometry: Geometry) -> list[Tensor]:
    """The output's sites, the pairs and their counts. Submanifolds on the same sites share theirs."""
    if _is_traced():
        output_coords, rules = build_rules(operator, coords, geometry)
        return [output_coords, *_as_pairs(rules, coords.shape[0])]
    built = _submanifolds_on(coords) if geometry.is_submanifold else {}
    if geometry in built and (source := _source_of(built[geometry])):
        return [coords, built[geometry], source.counts]
    with torch.inference_mode(False):  # whose tensors would not count writes
        output_coords, rules = build_rules(operator, coords, geometry)
        pairs, counts = _as_pairs(rules, coords.shape[0])
    _SOURCES[pairs] = _Source(rules, geometry.is_mirrored(), counts, (pairs._version, counts._version))
    built[geometry] = pairs
    return [output_coords, pairs, counts]


def rules_of(
    operator: str, pairs: Tensor, counts: Tensor, num_outputs: int, inverse: bool = False
) -> tuple[Tensor, bool]:
    """The rules `[K, num_outputs]`, and whether they are mirrored. `inverse` swaps inputs and outputs."""
    source = None if _is_traced() else _source_of(pairs)
    if source and source.counts is counts:
        if inverse:
            return inverse_rules(source.rules, num_outputs), False
        if source.rules.shape[1] == num_outputs:
            return source.rules, source.is_mirrored
    require_axes(operator, indice_pairs=(pairs, "K, 2, N"), indice_pair_num=(counts, "K"))
    is_used = torch.arange(pairs.shape[2], device=pairs.device) < counts.to(pairs.device)[:, None]
    inputs, outputs = pairs[:, int(inverse)], pairs[:, int(not inverse)]
    return _picked(inputs, inverse_rules(outputs.where(is_used, -1), num_outputs)), False


def _is_traced() -> bool:
    """A graph would keep remembered pairs as constants."""
    return torch.compiler.is_compiling() or torch._C._is_tracing()


def _submanifolds_on(coords: Tensor) -> dict[Geometry, Tensor]:
    """Indices are compared by value, since NumPy and inference mode write without a count."""
    known: _Submanifolds | None = _SUBMANIFOLDS.get(coords)
    if known is None or not torch.equal(known.coords, coords):
        known = _SUBMANIFOLDS[coords] = _Submanifolds(coords.clone(), {})
    return known.pairs


def _source_of(pairs: Tensor) -> _Source | None:
    source: _Source | None = _SOURCES.get(pairs)
    return source if source and source.versions == (pairs._version, source.counts._version) else None


def _as_pairs(rules: Tensor, num_inputs: int) -> tuple[Tensor, Tensor]:
    """Moves each tap's entries to the front, without waiting for a GPU."""
    is_used = (rules >= 0).int()
    slots = is_used.cumsum(dim=1, dtype=torch.int32).mul_(is_used).sub_(1)
    outputs = inverse_rules(slots, num_inputs)
    return torch.stack((_picked(rules, outputs), outputs), dim=1), is_used.sum(dim=1, dtype=torch.int32)


def _picked(table: Tensor, columns: Tensor) -> Tensor:
    """`table[k, columns[k, i]]`. A column outside stays as it is: -1, or CUDA's mark of a bad rule."""
    if table.shape[1] == 0:
        return columns
    inside = columns.clamp(0, table.shape[1] - 1)
    return table.gather(1, inside.long()).where(inside == columns, columns)
