"""Standard forms of the sparse operators that are given their rules. They gather offset by offset."""

import math
from collections.abc import Iterable

from driveops.onnx._rows import Rows
from driveops.onnx._value import INT32, INT64, Size, Value, arange, as_sizes, as_value, fixed_size, total
from driveops.sparse._sparse_conv import WEIGHT_LAYOUTS


def sparse_conv(
    features: Value,
    rules: Value,
    weight: Value,
    bias: Value | None,
    mirrored: bool,
    grouped_rules: Value | None = None,
    tf32: bool = False,
    weight_layout: int = 0,
    scale: Value | None = None,
    residual: Value | None = None,
    relu: bool = False,
) -> Value:
    real, sizes = features.real_dtype, (rules.size(0), features.size(1))
    if weight_layout == WEIGHT_LAYOUTS["KCO"]:
        matrices = weight.to(real).reshape(*sizes, weight.size(weight.rank - 1))
    else:
        matrices = weight.to(real).reshape(weight.size(0), *sizes).permute(1, 2, 0)
    output = as_value(0, real).expand(rules.size(1), matrices.size(2))
    for tap, rows in enumerate(_by_offset("sparse_conv", Rows(features), rules)):
        output += rows.apply("MatMul", matrices.take(tap))
    if scale is not None:
        output *= scale.to(real)
    output = total([output, *(each.to(real) for each in (bias, residual) if each is not None)])
    return (output.where(~(output < 0), 0) if relu else output).to(features.dtype)  # NaN passes


def sparse_avg_pool(features: Value, rules: Value) -> Value:
    start = as_value(0, features.real_dtype).expand(rules.size(1), features.size(1))
    sums = total([start, *_by_offset("sparse_avg_pool", Rows(features), rules)])
    return (sums / _num_inputs(rules).apply("Max", 1).to(sums.dtype)).to(features.dtype)


def sparse_max_pool(features: Value, rules: Value) -> tuple[Value]:
    """Without the winners, which only the backward pass reads."""
    maxima = as_value(-math.inf, features.real_dtype).expand(rules.size(1), features.size(1))
    for rows in _by_offset("sparse_max_pool", Rows(features, -math.inf), rules):
        maxima = rows.where((rows > maxima) | rows.is_nan(), maxima)
    return (maxima.where(_num_inputs(rules) > 0, 0).to(features.dtype),)


def inverse_rules(rules: Value, num_inputs: Size) -> Value:
    [count], inputs = as_sizes([num_inputs]), rules.to(INT64)
    outputs = arange(rules.size(1)).to(INT32).expand(*rules.sizes(2))
    inverse = as_value(-1, INT32).expand(rules.size(0), count + 1)
    targets = inputs.where(inputs.is_index(count), count)
    return inverse.apply("ScatterElements", targets, outputs, axis=1, reduction="max").slice(0, count, axis=1)


def group_rules(rules: Value) -> Value:
    """In their own order, as on the CPU. A model on a GPU calls it, and no standard form reads the result."""
    return (
        rules.to(INT32).apply("Max", -1).apply("Concat", arange(rules.size(1)).to(INT32).unsqueeze(0), axis=0)
    )


def _by_offset(operator: str, rows: Rows, rules: Value) -> Iterable[Value]:
    return rows.each(rules, fixed_size(operator, "number of kernel offsets", rules, 0))


def _num_inputs(rules: Value) -> Value:
    """`[M, 1]`."""
    return (rules >= 0).to(INT32).sum(0).unsqueeze(1)
