"""torch's own translations that are wrong for a tensor without rows, such as the points of an empty cloud."""

from driveops.onnx._value import BOOL, INT32, Value, size_list


def any_of(values: Value, axis: int | None = None, keeps_axis: bool = False) -> Value:
    """torch casts the maximum, which for no values is the least integer, and so true."""
    axes = None if axis is None or len(values.raw.shape) == 0 else size_list([axis])
    return values.to(BOOL).to(INT32).apply("ReduceMax", axes, keepdims=int(keeps_axis)) > 0
