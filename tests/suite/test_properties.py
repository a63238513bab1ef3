"""Sizes, dtypes, strides, options and non-finite values, all drawn together. `--seeds` sets how often."""

import math
import random

import pytest
import torch
from harness import LAYOUTS, assert_identical, evaluate, tolerance, upstream_like
from ops import every_operator

import driveops
from driveops_testing.arguments import FLOATS, cast, tensor_names

pytestmark = pytest.mark.usefixtures("variant")

AROUND_WIDTHS = (3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
NOT_FINITE = (torch.nan, torch.inf, -torch.inf)
HUGE = (2.0**31, 2.0**63, -(2.0**100))


def draw_sizes(op, chance):
    """At most a few times the usual work, for the reference's sake."""
    while True:
        sizes = {
            axis: chance.choice([1, size, chance.randint(1, size), chance.choice(AROUND_WIDTHS)])
            for axis, size in op.sizes.items()
        }
        if math.prod(sizes.values()) <= max(8 * math.prod(op.sizes.values()), 65**2):
            break
    may_be_empty = [axis for axis in sizes if axis not in op.nonzero_sizes]
    return sizes | ({chance.choice(may_be_empty): 0} if chance.random() < 0.15 else {})


def floating_names(arguments):
    return [name for name in tensor_names(arguments) if arguments[name].is_floating_point()]


def spoil(tensor, values, chance):
    for _ in range(chance.randint(1, 3) if tensor.numel() else 0):
        tensor[tuple(map(chance.randrange, tensor.shape))] = chance.choice(values)


def draw_arguments(op, sizes, chance):
    dtype = chance.choice(FLOATS)
    arguments = op.arguments(torch.float64, **sizes)
    mixed = bool(op.variables) and chance.random() < 0.3
    for name in tensor_names(arguments):
        if arguments[name].is_floating_point():
            arguments[name] = arguments[name].to(chance.choice(FLOATS) if mixed else dtype)
        else:
            arguments[name] = arguments[name].to(chance.choice([torch.int32, torch.int64]))
    if floating_names(arguments):
        arguments = op.with_main_in(dtype, arguments)
    for name in floating_names(arguments):
        if chance.random() < (0.3 / len(op.must_be_finite) if name in op.must_be_finite else 0.3):
            spoil(arguments[name], NOT_FINITE + (HUGE if name in op.coordinates else ()), chance)
    return arguments | chance.choice(op.options)


def reference_results(op, arguments):
    def reference(**arguments):
        return op.all_results(driveops.reference, **arguments)

    return evaluate(reference, arguments, op.variables)


def nudged(arguments, step):
    def nudge(tensor):
        return tensor + step * tensor.abs().nan_to_num(posinf=0).clamp(min=1) * torch.randn_like(tensor)

    return arguments | {name: nudge(arguments[name]) for name in floating_names(arguments)}


def is_spoiled(tensor):
    return tensor is not None and not tensor.isfinite().all()


def wrong_elements(actual, exact, arithmetic):
    """Where the reference is not finite, a kernel may have skipped a bad value's product with 0."""
    if not actual.is_floating_point():
        return actual != exact
    close = actual.double().isclose(exact, *tolerance(actual.dtype, exact, arithmetic))
    return exact.isfinite() & ~close & (actual != exact.to(actual.dtype))


def assert_right_unless_on_an_edge(op, drawn, actual):
    """A sample on a border, or a near tie for a maximum, may fall either way. So an element is excused
    if moving the inputs by a few roundings moves the reference about as far as the kernel is off.
    """
    dtypes = {drawn[name].dtype for name in floating_names(drawn)}
    arithmetic = torch.float64 if dtypes == {torch.float64} else torch.float32
    arguments = cast(drawn, torch.float64)
    exact = reference_results(op, arguments)
    for name in op.variables:
        assert actual[name].dtype == drawn[name].dtype, name
    assert [value.shape for value in actual.values()] == [value.shape for value in exact.values()]
    wrong = {name: wrong_elements(actual[name], exact[name], arithmetic) for name in actual}
    if op.promotes:
        assert_identical(actual["output"].isnan(), exact["output"].isnan())
    # A kernel may multiply a bad feature by a derivative of 0, as torch's do. A box's NaN goes to both boxes.
    for name in op.variables:
        sources = op.variables if op.promotes else op.variables[: name in op.coordinates]
        if any(is_spoiled(arguments[source]) for source in sources):
            wrong[name] &= actual[name].isfinite()
    for _ in range(32):
        if not any(mask.any() for mask in wrong.values()):
            break
        for name, moved in reference_results(op, nudged(arguments, 4 * torch.finfo(arithmetic).eps)).items():
            error, motion = ((value.double() - exact[name].double()).abs() for value in (actual[name], moved))
            wrong[name] &= ~(error <= 4 * motion) & moved.isfinite()
    for name, mask in wrong.items():
        assert not mask.any(), (
            f"{name} at {mask.nonzero()[:4].tolist()}: {actual[name][mask][:4]}, not {exact[name][mask][:4]}"
        )


def assert_right(op, arguments, actual):
    if op.exact:
        assert_identical(actual, reference_results(op, arguments))
    else:
        assert_right_unless_on_an_edge(op, arguments, actual)


def is_refused(op, arguments):
    """An assignment takes +inf and skips its padding, so there the reference decides."""
    if op.name != "linear_assignment":
        return any(is_spoiled(arguments[name]) for name in op.must_be_finite)
    try:
        op.reference(**arguments)
    except ValueError:
        return True
    return False


@pytest.mark.cpu
@every_operator
def test_any_combination(op, draw):
    chance = random.Random(f"{op.full_name} {draw}")
    torch.manual_seed(chance.getrandbits(32))
    sizes = draw_sizes(op, chance)
    arguments = draw_arguments(op, sizes, chance)
    layouts = {name: chance.choice(list(LAYOUTS)) for name in [*tensor_names(arguments), "upstream"]}
    laid_out = arguments | {name: LAYOUTS[layouts[name]](arguments[name]) for name in tensor_names(arguments)}
    print(sizes, layouts, {name: getattr(value, "dtype", value) for name, value in arguments.items()})

    if is_refused(op, arguments):
        names = "|".join(op.must_be_finite)
        with pytest.raises(ValueError, match=rf"^{op.name}: ({names}) must be (finite|feasible)"):
            op(**laid_out)
        return
    actual = evaluate(
        op, laid_out, op.variables, lambda output: LAYOUTS[layouts["upstream"]](upstream_like(output))
    )
    assert_right(op, arguments, actual)


@every_operator
def test_nan_beside_an_empty_axis(op):
    """A sum of no terms is 0, whatever would have weighted them."""
    for axis in sorted(op.sizes.keys() - op.nonzero_sizes):
        finite = op.arguments(**{axis: 0})
        for name in sorted({*floating_names(finite)} - {*op.must_be_finite}):
            print(axis, name)
            arguments = finite | {name: torch.full_like(finite[name], torch.nan)}
            assert_right(op, arguments, evaluate(op, arguments, op.variables))
