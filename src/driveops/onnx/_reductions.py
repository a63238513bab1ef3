"""torch's own translations that give wrong values in some cases, such as for the points of an empty cloud."""

from driveops.onnx._value import BOOL, INT32, INT64, Value, as_value, size_list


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


def scatter_reduce(
    values: Value, axis: int, index: Value, source: Value, reduce: str, include_self: bool = True
) -> Value:
    """For a mean, torch's keeps one of the terms."""
    shape, is_integer = values.shape, values.dtype.is_integer()
    if values.rank == 0:
        values, index, source = (each.reshape(-1) for each in (values, index, source))
    elif source.raw.shape != index.raw.shape:  # it may be larger
        source = source.apply("Slice", size_list([0] * index.rank), index.shape)

    def scatter(start: Value, terms: Value | int, reduction: str) -> Value:
        if isinstance(terms, int):
            terms = as_value(terms, start.dtype).apply("Expand", index.shape)
        return start.apply("ScatterElements", index, terms, axis=axis, reduction=reduction)

    reduction = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}[reduce]
    if not include_self:  # an extremum may start from any of its terms
        values = scatter(values, {"add": 0, "mul": 1}.get(reduction, source), "none")
    values = scatter(values, source, reduction)
    if reduce == "mean":
        counts = scatter(as_value(int(include_self), INT32).apply("Expand", values.shape), 1, "add")
        counts = counts.apply("Max", 1).to(values.dtype)
        values = (values - values.apply("Mod", counts) if is_integer else values) / counts
    return values.apply("Reshape", shape, allowzero=1)
