"""Values and gradients equal the float64 reference: every dtype, option, stride, size and kernel variant."""

import math
import mmap
import random

import pytest
import torch
from harness import LAYOUTS, assert_identical, assert_matches_reference, evaluate, upstream_like
from ops import differentiable_operators, every_operator, operators_with_channels, operators_with_coordinates

from driveops_testing.arguments import (
    FLOATS,
    cast,
    channels_last,
    map_tensors,
    tensor_names,
    with_int32_indices,
)
from driveops_testing.op_db import OP_DB

pytestmark = pytest.mark.usefixtures("variant")


def _widths(op):
    """Kernels take other paths from a vector of channels on, and on CUDA for whole packs of four."""
    yield pytest.param(op, {}, id=op.full_name)
    if "channels" in op.sizes:
        yield pytest.param(op, {"channels": 19}, id=f"{op.full_name}-wide")
        yield pytest.param(op, {"channels": 12}, id=f"{op.full_name}-packed", marks=pytest.mark.cuda)


def at_each_width(ops):
    return pytest.mark.parametrize(("op", "op_sizes"), [case for op in ops for case in _widths(op)])


@at_each_width(OP_DB)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_each_option(op, op_sizes, dtype, layout):
    for options in op.options:
        assert_matches_reference(op, map_tensors(op.arguments(dtype, **op_sizes), LAYOUTS[layout]) | options)


@differentiable_operators
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("others", FLOATS, ids=str)
def test_other_inputs_may_have_their_own_dtype(op, dtype, others):
    assert_matches_reference(op, op.with_main_in(dtype, op.arguments(others)))


@every_operator
def test_indices_may_be_int32(op):
    arguments = op.arguments()
    assert_matches_reference(op, with_int32_indices(arguments))


@every_operator
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("autocast", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.usefixtures("deterministic")
def test_autocast_narrows_nothing(op, dtype, autocast):
    arguments = op.with_main_in(dtype, op.arguments())
    with torch.autocast("cpu", autocast):
        actual = evaluate(op, arguments, op.variables)
    assert_identical(actual, evaluate(op, arguments, op.variables))


@at_each_width(OP_DB)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(op, op_sizes, dtype, layout):
    arguments = op.arguments(dtype, **op_sizes)
    relay = LAYOUTS[layout]
    assert_matches_reference(op, map_tensors(arguments, relay))
    assert_matches_reference(op, arguments, upstream=lambda output: relay(upstream_like(output)))


@every_operator
def test_expanded_inputs_and_gradient(op):
    arguments = op.arguments()
    assert_matches_reference(op, arguments, upstream=lambda output: output.new_ones(()).expand_as(output))
    for name in {*op.variables, *op.coordinates}:
        tensor = arguments[name]
        for axis in range(tensor.ndim):
            assert_matches_reference(op, arguments | {name: tensor.narrow(axis, 1, 1).expand_as(tensor)})


@at_each_width(OP_DB)
def test_offsets_past_32_bits(op, op_sizes):
    """Each axis in turn spans 2^31 elements, of an allocation that is hardly touched."""
    arguments = op.arguments(torch.float16, **op_sizes)
    untouched = torch.frombuffer(
        mmap.mmap(-1, 2**32 + 2**20), dtype=torch.float16
    )  # which ASan does not shadow
    for name in [name for name in tensor_names(arguments) if arguments[name].is_floating_point()]:
        for tensor in arguments[name], channels_last(arguments[name]):
            for axis, size in enumerate(tensor.shape):
                strides = list(tensor.stride())
                strides[axis] = 2**29 // (size - 1) * 4 + 4
                spread = untouched.as_strided(tensor.shape, strides).copy_(tensor)
                assert_matches_reference(op, arguments | {name: spread})


@operators_with_channels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
def test_channel_counts_around_each_width(op, dtype):
    for channels in (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 257):
        arguments = op.arguments(dtype, channels=channels)
        assert_matches_reference(op, arguments)
        assert_matches_reference(op, map_tensors(arguments, channels_last))


@at_each_width(OP_DB)
@pytest.mark.parametrize("size", [0, 1])
def test_each_size_at_zero_and_one(op, op_sizes, size):
    for axis in op.sizes:
        if size or axis not in op.nonzero_sizes:
            arguments = op.arguments(**op_sizes | {axis: size})
            assert_matches_reference(op, arguments)
            assert_matches_reference(op, map_tensors(arguments, channels_last) | op.options[-1])


@every_operator
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_large_sizes(op, layout):
    assert_matches_reference(op, map_tensors(op.arguments(torch.float64, **op.large_sizes), LAYOUTS[layout]))


@every_operator
@pytest.mark.parametrize("seed", range(12))
def test_random_sizes_dtypes_and_strides(op, seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    sizes = {axis: chance.randint(1, 3 * size) for axis, size in op.sizes.items()}
    arguments = op.arguments(chance.choice(FLOATS), **sizes) | chance.choice(op.options)
    assert_matches_reference(op, map_tensors(arguments, lambda t: chance.choice([*LAYOUTS.values()])(t)))


@operators_with_coordinates
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 2.0**100, -(2.0**100), 2.0**40])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_extreme_value_in_each_coordinate_column(op, value, layout):
    for name in op.coordinates:
        for options in op.options:
            arguments = op.arguments() | options
            rows = arguments[name].flatten(0, -2)
            for column in range(rows.shape[1]):
                rows[column::7, column] = value
            arguments = map_tensors(arguments, LAYOUTS[layout])
            results = evaluate(op, arguments, op.variables).values()
            assert op.exact or all(result.isfinite().all() for result in results)
            assert_matches_reference(op, arguments)


@at_each_width(op for op in OP_DB if "channels" in op.sizes and op.variables)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_bad_value_reaches_only_what_depends_on_it(op, op_sizes, poison, layout):
    """Fails where a masked element is multiplied by zero instead of being skipped."""
    main = op.variables[0]
    for options in [option for option in op.options if option.get("padding_mode", "zeros") == "zeros"]:
        arguments = map_tensors(op.arguments(**op_sizes), LAYOUTS[layout]) | options
        spots = torch.rand(arguments[main].shape) < 0.05
        spots.view(-1)[0] = True
        spoiled = arguments | {main: LAYOUTS[layout](arguments[main].masked_fill(spots, poison))}

        def spoiled_upstream(output):
            return upstream_like(output).masked_fill(upstream_like(output) > 1.8, poison)

        for inputs, upstream, result in (
            (spoiled, upstream_like, "output"),
            (arguments, spoiled_upstream, main),
        ):
            actual = evaluate(op, inputs, [main], upstream)[result]
            exact = evaluate(op.reference, cast(inputs, torch.float64), [main], upstream)[result]
            clean = exact.isfinite()
            if math.isnan(poison) or not op.saturates:
                assert not clean.all(), "the reference hides it; for infinity, set the record's `saturates`"
            torch.testing.assert_close(actual[clean].double(), exact[clean], rtol=1e-4, atol=1e-4)
