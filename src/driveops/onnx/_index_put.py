"""`index_put`, which torch accumulates in a ScatterND.

ONNX Runtime's threads race there, and lose terms when an index repeats. The optimizer takes one that reaches
every row for an assignment, and TensorRT's parser refuses it.
"""

from collections.abc import Sequence
from typing import cast

from onnxscript import ir

from driveops.onnx._value import BOOL, INT64, Value, arange, as_value, product, total


def index_put(grid: Value, indices: Sequence[Value | None], terms: Value, accumulate: bool = False) -> Value:
    by_axis, rank = _by_axis(indices)
    if not by_axis:  # one mask of no axes, with which torch only assigns
        return terms.where(cast(Value, indices[0]), grid)
    axes, others = list(by_axis), [axis for axis in range(grid.rank) if axis not in by_axis]
    shape = total(by_axis.values()).shape  # to which the indices broadcast
    head, *rest = (index.apply("Expand", shape).unsqueeze(-1) for index in by_axis.values())
    places = head.apply("Concat", *rest, axis=-1)

    # In `terms`, the indices' axes replace those that they index if these are adjacent, and else come first.
    start = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    sizes = [grid.size(axis) for axis in others]
    terms = terms.expand(*sizes[:start], *shape.unbind(rank), *sizes[start:])
    terms = terms.permute(
        *range(start, start + rank), *range(start), *range(start + rank, rank + len(others))
    )

    order = axes + others
    moved = grid.permute(*order)
    if accumulate:
        moved = _add_to_rows(moved, [grid.size(axis) for axis in axes], sizes, places, terms)
    else:
        moved = moved.apply("ScatterND", places, terms)
    return moved.permute(*map(order.index, range(grid.rank)))


def _by_axis(indices: Sequence[Value | None]) -> tuple[dict[int, Value], int]:
    """Integer indices by the axis that they index, and the rank to which they broadcast."""
    by_axis: dict[int, Value] = {}
    axis = rank = 0
    for index in indices:
        if index is None:
            axis += 1
        elif index.dtype in (BOOL, ir.DataType.UINT8):
            by_axis.update(enumerate(index.apply("NonZero", dtype=INT64).unbind(index.rank), axis))
            axis, rank = axis + index.rank, max(rank, 1)
        else:
            by_axis[axis] = index.to(INT64)
            axis, rank = axis + 1, max(rank, index.rank)
    return by_axis, rank


def _add_to_rows(
    grid: Value, indexed: list[Value], others: list[Value], places: Value, terms: Value
) -> Value:
    """The first axes, of the sizes `indexed`, become rows, and the others columns."""
    num_rows, num_columns = product(indexed), product([as_value(1, INT64), *others])
    rows = arange(num_rows).reshape(*indexed).apply("GatherND", places).reshape(-1)
    terms = terms.reshape(rows.size(0), num_columns)
    targets = rows.unsqueeze(1).apply("Expand", terms.shape)
    table = grid.reshape(num_rows, num_columns).apply("ScatterElements", targets, terms, reduction="add")
    return table.reshape(*indexed, *others)
