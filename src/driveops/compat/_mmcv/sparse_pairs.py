"""Converts between native rulebooks and mmcv's pairs, and caches each for as long as its tensor lives.

`pairs` is `[K, 2, N]`: for each kernel offset, `counts[k]` input rows above as many output rows, and then -1.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops import inverse_rules
from driveops.compat._common.arguments import Number, integer, require_axes
from driveops.compat._mmcv.sparse_geometry import Geometry, build_rules
from driveops.compat._tracing import assume_rows, is_exporting, is_traced
from driveops.interop import TensorCache, cached_int
from driveops.sparse import IndicesCache, Rulebook


class _Source(NamedTuple):
    """The rulebook that pairs were made from. It holds until a write into the pairs or the counts."""

    rules: Rulebook
    counts: Tensor
    is_centred: bool


_SOURCES = TensorCache[_Source]()  # by pairs
_SUBMANIFOLDS = IndicesCache()  # the pairs of each geometry


def read_batch_size(value: Number) -> int:
    """Models pass a tensor on the GPU to every layer, and only the first is to wait for it. A stale size
    cannot pass unnoticed where it matters, since it only bounds the sites."""
    return cached_int(value) if isinstance(value, Tensor) else integer(value)


def build_pairs(operator: str, coords: Tensor, geometry: Geometry) -> list[Tensor]:
    """The output's sites, the pairs and their counts. Submanifolds on the same sites share theirs."""
    if is_traced():  # a graph would keep cached pairs as constants
        return _trace_pairs(operator, coords, geometry)
    known = _SUBMANIFOLDS.lookup(coords) if geometry.is_submanifold else {}
    if (pairs := known.get(geometry)) is not None and (source := _SOURCES.get(pairs)):
        _SUBMANIFOLDS.poison_if_stale(coords, pairs, source.rules)
        return [coords, pairs, source.counts]
    with torch.inference_mode(False):  # inference tensors have no version counter
        output_coords, table = build_rules(operator, coords, geometry)
        pairs, counts = _as_pairs(table, coords.shape[0])
        rules = Rulebook(table, geometry.is_mirrored()).group()
    _SOURCES.set(pairs, _Source(rules, counts, geometry.is_centred()), counts)
    known[geometry] = pairs
    return [output_coords, pairs, counts]


def _trace_pairs(operator: str, coords: Tensor, geometry: Geometry) -> list[Tensor]:
    """In an export, layers find the rules behind the pairs, which then drop out of the graph."""
    output_coords, table = build_rules(operator, coords, geometry)
    if not is_exporting():
        return [output_coords, *_as_pairs(table, coords.shape[0])]
    assume_rows(output_coords)
    pairs, counts = _as_pairs(table, coords.shape[0])
    _SOURCES.set(
        pairs, _Source(Rulebook(table, geometry.is_mirrored()), counts, geometry.is_centred()), counts
    )
    return [output_coords, pairs, counts]


def rules_of(
    operator: str, pairs: Tensor, counts: Tensor, num_outputs: int, inverse: bool = False
) -> Rulebook:
    """With a table of `[K, num_outputs]`. `inverse` swaps inputs and outputs."""
    if source := _source_of(pairs, counts):
        if inverse:
            return Rulebook(inverse_rules(source.rules.table, num_outputs))
        if source.rules.table.shape[1] == num_outputs:
            return source.rules
    require_axes(operator, indice_pairs=(pairs, "K, 2, N"), indice_pair_num=(counts, "K"))
    is_used = torch.arange(pairs.shape[2], device=pairs.device) < counts.to(pairs.device)[:, None]
    inputs, outputs = pairs[:, int(inverse)], pairs[:, int(not inverse)]
    return Rulebook(_gather(inputs, inverse_rules(outputs.where(is_used, -1), num_outputs)))


def submanifold_rules_of(
    operator: str, pairs: Tensor, counts: Tensor, num_outputs: int, inverse: bool
) -> Rulebook:
    """mmcv takes the first kernel offset with the most pairs for the centre: it joins each row to itself, in
    place of its pairs. In a dilated submanifold that is another offset, and checkpoints were trained so."""
    source = _source_of(pairs, counts)
    is_centred = source is not None and source.is_centred
    if source and is_centred and not inverse and source.rules.table.shape[1] == num_outputs:
        return source.rules  # the usual case, without a second lookup
    rules = rules_of(operator, pairs, counts, num_outputs, inverse)
    if is_centred:
        return rules
    table = rules.table
    offsets, rows = (torch.arange(size, dtype=table.dtype, device=table.device) for size in table.shape)
    is_centre = offsets[:, None] == counts.to(table.device).argmax()
    return Rulebook(rows.where(is_centre & (table < pairs.shape[2]), table))  # keeps CUDA's invalid entries


def _source_of(pairs: Tensor, counts: Tensor) -> _Source | None:
    source = None if is_traced() and not is_exporting() else _SOURCES.get(pairs)
    return source if source and source.counts is counts else None


def _as_pairs(rules: Tensor, num_inputs: int) -> tuple[Tensor, Tensor]:
    """Stream compaction of each kernel offset's entries, without synchronizing with a GPU."""
    is_used = (rules >= 0).int()
    slots = is_used.cumsum(dim=1, dtype=torch.int32).mul_(is_used).sub_(1)
    outputs = inverse_rules(slots, num_inputs)
    return torch.stack((_gather(rules, outputs), outputs), dim=1), is_used.sum(dim=1, dtype=torch.int32)


def _gather(table: Tensor, columns: Tensor) -> Tensor:
    """`table[k, columns[k, i]]`. A column outside stays as it is: -1, or CUDA's invalid entry."""
    if table.shape[1] == 0:
        return columns
    inside = columns.clamp(0, table.shape[1] - 1)
    return table.gather(1, inside.long()).where(inside == columns, columns)
