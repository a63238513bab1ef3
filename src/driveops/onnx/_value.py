"""A tensor of the graph under construction, with torch's spelling of the few operations that are needed.

The exporter knows no type for an intermediate result, and would make each Python number beside it float32 or
int64. So this keeps the type.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import onnxscript
from onnxscript import ir, opset18

BOOL, INT32, INT64 = ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64
FLOAT32, FLOAT64 = ir.DataType.FLOAT, ir.DataType.DOUBLE

Size: TypeAlias = "int | Value"
Operand: TypeAlias = "float | Sequence[float] | Value"

# By recorder. An export's time follows the number of nodes, half of which would be repeated constants.
_CONSTANTS: WeakKeyDictionary[Any, dict[Any, "Value"]] = WeakKeyDictionary()


class Value:
    def __init__(self, raw: Any, dtype: ir.DataType | None = None) -> None:
        self.raw = raw
        self.dtype: ir.DataType = dtype or raw.dtype
        self._sizes: dict[int, Value] = {}

    @functools.cached_property
    def shape(self) -> "Value":
        return self.apply("Shape", dtype=INT64)

    @property
    def real_dtype(self) -> ir.DataType:
        """Of positions and sums: half is for storage."""
        return FLOAT64 if self.dtype == FLOAT64 else FLOAT32

    @property
    def rank(self) -> int:
        """Of an operator's argument."""
        return len(self.raw.shape)

    def apply(
        self, operator: Any, *others: Any, dtype: ir.DataType | None = None, **attributes: Any
    ) -> "Value":
        """`operator` is one of an opset, or a name in opset 18. Numbers take this value's type."""
        inputs = (None if other is None else as_value(other, self.dtype).raw for other in others)
        operator = getattr(opset18, operator) if isinstance(operator, str) else operator
        return Value(operator(self.raw, *inputs, **attributes), dtype or self.dtype)

    def __add__(self, other: Operand) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.apply("Sub", other)

    def __rsub__(self, other: float) -> "Value":
        return as_value(other, self.dtype) - self

    def __mul__(self, other: Operand) -> "Value":
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.apply("Div", other)

    def __neg__(self) -> "Value":
        return self.apply("Neg")

    def __and__(self, other: "Value") -> "Value":
        return self.apply("And", other)

    def __or__(self, other: "Value") -> "Value":
        return self.apply("Or", other)

    def __invert__(self) -> "Value":
        return self.apply("Not")

    def __lt__(self, other: Operand) -> "Value":
        return self.apply("Less", other, dtype=BOOL)

    def __le__(self, other: Operand) -> "Value":
        return self.apply("LessOrEqual", other, dtype=BOOL)

    def __gt__(self, other: Operand) -> "Value":
        return self.apply("Greater", other, dtype=BOOL)

    def __ge__(self, other: Operand) -> "Value":
        return self.apply("GreaterOrEqual", other, dtype=BOOL)

    def is_index(self, count: Operand) -> "Value":
        """Whether it is from 0 up to but not at `count`. NaN is not."""
        return (self >= 0) & (self < count)

    def is_finite(self) -> "Value":
        return self.apply("Abs") < math.inf

    def is_nan(self) -> "Value":
        return self.apply("IsNaN", dtype=BOOL)

    def clamp(self, low: Operand, high: Operand) -> "Value":
        """NaN becomes `low`. The exporter fuses Min and Max, into a broken graph if two share an input."""
        raised = self.where(self > low, low)
        return raised.where(raised < high, high)

    def amax(self, axis: int) -> "Value":
        """NaN if a value is. ReduceMax does not say, so a sum carries it."""
        return self.apply("ReduceMax", size_list([axis]), keepdims=0) + self.where(self.is_nan(), 0).sum(axis)

    def all(self, axis: int) -> "Value":
        """Over one axis, which stays."""
        return self.to(INT32).apply("ReduceMin", size_list([axis])) > 0

    def sum(self, axis: int) -> "Value":
        return self.apply("ReduceSum", size_list([axis]), keepdims=0)

    def to(self, dtype: ir.DataType) -> "Value":
        return self if dtype == self.dtype else Value(opset18.Cast(self.raw, to=dtype), dtype)

    def where(self, condition: "Value", other: Operand) -> "Value":
        return Value(opset18.Where(condition.raw, self.raw, as_value(other, self.dtype).raw), self.dtype)

    def size(self, axis: int) -> "Value":
        if axis not in self._sizes:
            self._sizes[axis] = self.shape.take(axis)
        return self._sizes[axis]

    def sizes(self, rank: int) -> list["Value"]:
        return [self.size(axis) for axis in range(rank)]

    def take(self, indices: "Size | Sequence[int]", axis: int = 0) -> "Value":
        return self.apply("Gather", as_value(indices, INT64), axis=axis)

    def unbind(self, count: int, axis: int = 0) -> list["Value"]:
        return [self.take(index, axis) for index in range(count)]

    def slice(self, start: Size, end: Size, axis: int = 0) -> "Value":
        return self.apply("Slice", *(size_list([size]) for size in (start, end, axis)))

    def reshape(self, *sizes: Size) -> "Value":
        """A -1 must stand alone, since it has no meaning beside a size of 0."""
        return self.apply("Reshape", size_list(sizes), allowzero=1)

    def expand(self, *sizes: Size) -> "Value":
        return self.apply("Expand", size_list(sizes))

    def permute(self, *axes: int) -> "Value":
        return self.apply("Transpose", perm=axes)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.apply("Unsqueeze", size_list(axes))


def as_value(value: Any, dtype: ir.DataType) -> Value:
    """A constant of that type, unless it is a Value already."""
    if isinstance(value, Value):
        return value
    constant: Any = ir.tensor(value, dtype=dtype)
    made, key = _CONSTANTS.setdefault(_recorder(), {}), (dtype, constant.shape.numpy(), constant.tobytes())
    if key not in made:
        made[key] = Value(opset18.Constant(value=constant), dtype)
    return made[key]


def as_sizes(sizes: Sequence[Size]) -> list[Value]:
    """Scalars. The exporter gives a dynamic size as a scalar or as a list of one."""
    return [size.reshape() if isinstance(size, Value) else as_value(size, INT64) for size in sizes]


def size_list(sizes: Sequence[Size]) -> Value:
    if not any(isinstance(size, Value) for size in sizes):
        return as_value(list(sizes), INT64)
    first, *others = (size.reshape(1) if isinstance(size, Value) else size_list([size]) for size in sizes)
    return first.apply("Concat", *others, axis=0)


def arange(count: Size) -> Value:
    return as_value(0, INT64).apply("Range", count, 1)


def total(terms: Iterable[Value]) -> Value:
    return functools.reduce(Value.__add__, terms)


def product(factors: Iterable[Value]) -> Value:
    return functools.reduce(Value.__mul__, factors)


def no_form(operator: str, case: str = "") -> NotImplementedError:
    return NotImplementedError(
        f"{operator} has no form in standard ONNX operators{case and ' for '}{case}. Export it as a node for "
        "ONNX Runtime, with driveops.onnx.export(..., custom_nodes=True)"
    )


def fixed_size(operator: str, what: str, tensor: Value, axis: int) -> int:
    """Of an operator's argument, where the nodes or their attributes depend on it."""
    size = tensor.raw.shape[axis]
    if not isinstance(size, int):
        raise no_form(operator, f"a dynamic {what}")
    return size


def opset_version() -> int:
    """Of the export under way."""
    return int(_recorder().opset.version)


def _recorder() -> Any:
    """The exporter has a new one for each call of an operator."""
    return onnxscript.evaluator.default()  # type: ignore[attr-defined]


def require_opset(operator: str, version: int) -> None:
    """The exporter would otherwise write a graph that no runtime loads."""
    if opset_version() < version:
        raise NotImplementedError(f"{operator} has no form in standard ONNX below opset_version={version}")
