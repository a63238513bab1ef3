"""Replaces each ScatterND that reduces, such as that of `index_put(accumulate=True)`.

ONNX Runtime's threads race in it, and lose terms when an index repeats. TensorRT's parser refuses it.
"""

from typing import Any

from onnxscript import ir
from onnxscript.rewriter import pattern


def replace_racing_scatters(model: ir.Model) -> None:
    """In place. Call it before the optimizer, which takes one that reaches every row for an assignment."""
    pattern.RewriteRuleSet([pattern.RewriteRule(_scatter, _on_rows, _reduces)]).apply_to_model(model)


def _scatter(op: Any, data: Any, indices: Any, updates: Any, reduction: Any) -> Any:
    return op.ScatterND(data, indices, updates, reduction=reduction)


def _reduces(context: Any, reduction: ir.Attr, **inputs: Any) -> bool:
    return reduction.as_string() != "none"


def _on_rows(op: Any, data: Any, indices: Any, updates: Any, reduction: Any) -> Any:
    """The indexed axes become rows, and the others columns. No rank is known yet."""
    zero, one = (op.Constant(value_int=each) for each in (0, 1))
    first, last = (op.Constant(value_ints=[each]) for each in (0, 2**31))
    shape, num_indexed = op.Shape(data), op.Shape(indices, start=-1)
    indexed, others = op.Slice(shape, first, num_indexed), op.Slice(shape, num_indexed, last)
    num_rows, num_columns = op.ReduceProd(indexed), op.ReduceProd(others)
    numbers = op.Reshape(op.Range(zero, op.Squeeze(num_rows), one), indexed, allowzero=1)
    rows = op.Reshape(op.GatherND(numbers, indices), op.Constant(value_ints=[-1, 1]))
    terms = op.Reshape(updates, op.Concat(op.Shape(rows, end=1), num_columns, axis=0), allowzero=1)
    table = op.Reshape(data, op.Concat(num_rows, num_columns, axis=0), allowzero=1)
    reduced = op.ScatterElements(table, op.Expand(rows, op.Shape(terms)), terms, axis=0, reduction=reduction)
    return op.Reshape(reduced, shape, allowzero=1)
