"""torch's own translations that give wrong values in some cases, such as for the points of an empty cloud."""

from driveops.onnx._value import BOOL, INT32, INT64, Value, size_list


def any_of(values: Value, axes: int | list[int] | None = None, keeps_axes: bool = False) -> Value:
    """torch casts the maximum, which for no values is the least integer, and so true."""
    if axes == [] or len(values.raw.shape) == 0:
        return values.to(BOOL).apply("Identity")
    listed = None if axes is None else size_list([axes] if isinstance(axes, int) else axes)
    return values.to(BOOL).to(INT32).apply("ReduceMax", listed, keepdims=int(keeps_axes)) > 0


def index_add(values: Value, axis: int, index: Value, source: Value, alpha: float = 1) -> Value:
    """torch's is a ScatterND, where ONNX Runtime's threads race and lose terms when an index repeats."""
    if values.rank == 0:
        return values + source.reshape() * alpha
    axis %= values.rank
    shape = [index.apply("Size", dtype=INT64) if each == axis else 1 for each in range(values.rank)]
    targets = index.reshape(*shape).expand(*source.sizes(source.rank))
    terms = source if alpha == 1 else source * alpha
    return values.apply("ScatterElements", targets, terms, axis=axis, reduction="add")
