"""Between native rules and mmcv's pairs, with what has been built remembered for as long as its tensor lives.

`pairs` is `[K, 2, N]`: for each tap, its input rows above its output rows, `counts[k]` of each and then -1.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops._torch_internals import is_tracing, write_count
from driveops.compat._common.arguments import Number, integer, require_axes
from driveops.compat._mmcv.sparse_geometry import Geometry, build_rules
from driveops.sparse import _stamps
from driveops.sparse._rules import inverse_rules
from driveops.sparse._sites import RuleSet


class Rules(NamedTuple):
    """In the order of a convolution's arguments."""

    table: Tensor
    is_mirrored: bool = False
    grouped: Tensor | None = None


class _Source(NamedTuple):
    """The rules that pairs were made from. They hold until torch counts a write into the pairs or counts."""

    rules: Rules
    counts: Tensor
    versions: tuple[int | None, int | None]
    is_centred: bool


class _Submanifolds(NamedTuple):
    """The pairs that were built on a tensor of indices, when it had the values of the private `coords`."""

    coords: Tensor
    stamp: _stamps.Stamp | None
    pairs: dict[Geometry, Tensor]


_SOURCES = _stamps.ByIdentity[_Source]()  # of pairs
_SUBMANIFOLDS = _stamps.ByIdentity[_Submanifolds]()  # of indices
_BATCH_SIZES = _stamps.ByIdentity[tuple[_stamps.Stamp, int]]()


def read_batch_size(value: Number) -> int:
    """Models pass a tensor on the GPU to every layer, and only the first is to wait for it. A stale size
    cannot pass unnoticed where it matters, since it only bounds the sites."""
    if not isinstance(value, Tensor) or (stamp := _gpu_stamp(value)) is None:
        return integer(value)
    known = _BATCH_SIZES.get(value)
    if known is None or known[0] != stamp:
        known = stamp, integer(value)
        _BATCH_SIZES.set(value, known)
    return known[1]


def build_pairs(operator: str, coords: Tensor, geometry: Geometry) -> list[Tensor]:
    """The output's sites, the pairs and their counts. Submanifolds on the same sites share theirs."""
    if _is_traced():
        output_coords, table = build_rules(operator, coords, geometry)
        return [output_coords, *_as_pairs(table, coords.shape[0])]
    known, is_verified = _submanifolds_on(coords) if geometry.is_submanifold else (None, True)
    if known and (pairs := known.pairs.get(geometry)) is not None and (source := _source_of(pairs)):
        if not is_verified:
            table, _, grouped = source.rules
            tables = [pairs, table] if grouped is None else [pairs, table, grouped[:-1]]
            _stamps.spoil_unless_equal(coords, known.coords, tables)
        return [coords, pairs, source.counts]
    with torch.inference_mode(False):  # whose tensors would not count writes
        output_coords, table = build_rules(operator, coords, geometry)
        pairs, counts = _as_pairs(table, coords.shape[0])
        rules = Rules(table, geometry.is_mirrored(), RuleSet(table).grouped())
    _SOURCES.set(
        pairs, _Source(rules, counts, (write_count(pairs), write_count(counts)), geometry.is_centred())
    )
    if known:
        known.pairs[geometry] = pairs
    return [output_coords, pairs, counts]


def rules_of(operator: str, pairs: Tensor, counts: Tensor, num_outputs: int, inverse: bool = False) -> Rules:
    """With a table of `[K, num_outputs]`. `inverse` swaps inputs and outputs."""
    source = None if _is_traced() else _source_of(pairs)
    if source and source.counts is counts:
        if inverse:
            return Rules(inverse_rules(source.rules.table, num_outputs))
        if source.rules.table.shape[1] == num_outputs:
            return source.rules
    require_axes(operator, indice_pairs=(pairs, "K, 2, N"), indice_pair_num=(counts, "K"))
    is_used = torch.arange(pairs.shape[2], device=pairs.device) < counts.to(pairs.device)[:, None]
    inputs, outputs = pairs[:, int(inverse)], pairs[:, int(not inverse)]
    return Rules(_picked(inputs, inverse_rules(outputs.where(is_used, -1), num_outputs)))


def submanifold_rules_of(
    operator: str, pairs: Tensor, counts: Tensor, num_outputs: int, inverse: bool
) -> Rules:
    """mmcv takes the first tap with the most pairs for the centre: it joins each row to itself, in place of
    its pairs. In a dilated submanifold that is another tap, and checkpoints were trained so."""
    rules = rules_of(operator, pairs, counts, num_outputs, inverse)
    source = None if _is_traced() else _source_of(pairs)
    if source and source.is_centred and source.counts is counts:
        return rules
    table = rules.table
    taps, rows = (torch.arange(size, dtype=table.dtype, device=table.device) for size in table.shape)
    is_busiest = taps[:, None] == counts.to(table.device).argmax()
    return Rules(rows.where(is_busiest & (table < pairs.shape[2]), table))  # CUDA's marks of bad sites stay


def _is_traced() -> bool:
    """A graph would keep remembered pairs as constants."""
    return torch.compiler.is_compiling() or is_tracing()


def _gpu_stamp(tensor: Tensor) -> _stamps.Stamp | None:
    return _stamps.stamp_of(tensor) if _stamps.is_plain(tensor) and _stamps.on_gpu(tensor) else None


def _submanifolds_on(coords: Tensor) -> tuple[_Submanifolds | None, bool]:
    """And whether the indices are sure to be its coords. The CPU compares them, since NumPy and inference
    mode write without a count. A GPU goes by their stamp."""
    known, stamp = _SUBMANIFOLDS.get(coords), None
    if _stamps.on_gpu(coords):
        stamp = _gpu_stamp(coords)
        if stamp is None or stamp.queue.is_captured:
            return None, True
        if known is not None and known.stamp == stamp:
            return known, False
    elif known is not None and torch.equal(known.coords, coords):
        return known, True
    known = _Submanifolds(coords.clone(), stamp, {})
    _SUBMANIFOLDS.set(coords, known)
    return known, True


def _source_of(pairs: Tensor) -> _Source | None:
    source = _SOURCES.get(pairs)
    if source is None or None in source.versions:
        return None
    return source if source.versions == (write_count(pairs), write_count(source.counts)) else None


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
