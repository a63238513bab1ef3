"""Values and gradients equal the float64 reference: every dtype, option, stride, size and kernel variant."""

import mmap
import random

import pytest
import torch
from harness import (
    FLOATS,
    LAYOUTS,
    assert_identical,
    assert_matches_reference,
    cast,
    channels_last,
    evaluate,
    map_tensors,
    tensor_names,
    upstream_like,
)
from specs import (
    SPECS,
    differentiable_operators,
    every_operator,
    operators_with_channels,
    operators_with_coordinates,
)

import driveops

pytestmark = pytest.mark.usefixtures("variant")


def _widths(spec):
    """Kernels take other paths from a vector of channels on, and on CUDA for whole packs of four."""
    yield pytest.param(spec, {}, id=spec.id)
    if "channels" in spec.sizes:
        yield pytest.param(spec, {"channels": 19}, id=f"{spec.id}-wide")
        yield pytest.param(spec, {"channels": 12}, id=f"{spec.id}-packed", marks=pytest.mark.cuda)


def at_each_width(specs):
    return pytest.mark.parametrize(("spec", "spec_sizes"), [case for spec in specs for case in _widths(spec)])


def test_every_operator_has_a_spec():
    assert {spec.name for spec in SPECS} == set(driveops.reference.__all__)
    assert set(driveops.__all__) - set(driveops.reference.__all__) == {
        "data",
        "nn",
        "onnx",
        "reference",
        "sparse",
        "pack_feature_maps",
        "roi_point_pool_3d",
    }


@at_each_width(SPECS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_each_option(spec, spec_sizes, dtype, layout):
    for options in spec.options:
        assert_matches_reference(
            spec, map_tensors(spec.arguments(dtype, **spec_sizes), LAYOUTS[layout]) | options
        )


@differentiable_operators
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("others", FLOATS, ids=str)
def test_other_inputs_may_have_their_own_dtype(spec, dtype, others):
    assert_matches_reference(spec, spec.with_main_in(dtype, spec.arguments(others)))


@every_operator
def test_indices_may_be_int32(spec):
    arguments = spec.arguments()
    assert_matches_reference(spec, map_tensors(arguments, lambda t: t if t.is_floating_point() else t.int()))


@every_operator
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("autocast", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.usefixtures("deterministic")
def test_autocast_narrows_nothing(spec, dtype, autocast):
    arguments = spec.with_main_in(dtype, spec.arguments())
    with torch.autocast("cpu", autocast):
        actual = evaluate(spec, arguments, spec.variables)
    assert_identical(actual, evaluate(spec, arguments, spec.variables))


@at_each_width(SPECS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(spec, spec_sizes, dtype, layout):
    arguments = spec.arguments(dtype, **spec_sizes)
    relay = LAYOUTS[layout]
    assert_matches_reference(spec, map_tensors(arguments, relay))
    assert_matches_reference(spec, arguments, upstream=lambda output: relay(upstream_like(output)))


@every_operator
def test_expanded_inputs_and_gradient(spec):
    arguments = spec.arguments()
    assert_matches_reference(spec, arguments, upstream=lambda output: output.new_ones(()).expand_as(output))
    for name in {*spec.variables, *spec.coordinates}:
        tensor = arguments[name]
        for axis in range(tensor.ndim):
            assert_matches_reference(spec, arguments | {name: tensor.narrow(axis, 1, 1).expand_as(tensor)})


@at_each_width(SPECS)
def test_offsets_past_32_bits(spec, spec_sizes):
    """Each axis in turn spans 2^31 elements, of an allocation that is hardly touched."""
    arguments = spec.arguments(torch.float16, **spec_sizes)
    untouched = torch.frombuffer(
        mmap.mmap(-1, 2**32 + 2**20), dtype=torch.float16
    )  # which ASan does not shadow
    for name in [name for name in tensor_names(arguments) if arguments[name].is_floating_point()]:
        for tensor in arguments[name], channels_last(arguments[name]):
            for axis, size in enumerate(tensor.shape):
                strides = list(tensor.stride())
                strides[axis] = 2**29 // (size - 1) * 4 + 4
                spread = untouched.as_strided(tensor.shape, strides).copy_(tensor)
                assert_matches_reference(spec, arguments | {name: spread})


@operators_with_channels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
def test_channel_counts_around_each_width(spec, dtype):
    for channels in (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 257):
        arguments = spec.arguments(dtype, channels=channels)
        assert_matches_reference(spec, arguments)
        assert_matches_reference(spec, map_tensors(arguments, channels_last))


@at_each_width(SPECS)
@pytest.mark.parametrize("size", [0, 1])
def test_each_size_at_zero_and_one(spec, spec_sizes, size):
    for axis in spec.sizes:
        if size or axis not in spec.needs:
            arguments = spec.arguments(**spec_sizes | {axis: size})
            assert_matches_reference(spec, arguments)
            assert_matches_reference(spec, map_tensors(arguments, channels_last) | spec.options[-1])


@every_operator
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_large_sizes(spec, layout):
    assert_matches_reference(spec, map_tensors(spec.arguments(torch.float64, **spec.large), LAYOUTS[layout]))


@every_operator
@pytest.mark.parametrize("seed", range(12))
def test_random_sizes_dtypes_and_strides(spec, seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    sizes = {axis: chance.randint(1, 3 * size) for axis, size in spec.sizes.items()}
    arguments = spec.arguments(chance.choice(FLOATS), **sizes) | chance.choice(spec.options)
    assert_matches_reference(spec, map_tensors(arguments, lambda t: chance.choice([*LAYOUTS.values()])(t)))


@operators_with_coordinates
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 2.0**100, -(2.0**100), 2.0**40])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_extreme_value_in_each_coordinate_column(spec, value, layout):
    for name in spec.coordinates:
        for options in spec.options:
            arguments = spec.arguments() | options
            rows = arguments[name].flatten(0, -2)
            for column in range(rows.shape[1]):
                rows[column::7, column] = value
            arguments = map_tensors(arguments, LAYOUTS[layout])
            results = evaluate(spec, arguments, spec.variables).values()
            assert spec.exact or all(result.isfinite().all() for result in results)
            assert_matches_reference(spec, arguments)


@at_each_width(spec for spec in SPECS if "channels" in spec.sizes)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_bad_value_reaches_only_what_depends_on_it(spec, spec_sizes, poison, layout):
    """Fails where a masked element is multiplied by zero instead of being skipped."""
    main = spec.variables[0]
    for options in [option for option in spec.options if option.get("padding_mode", "zeros") == "zeros"]:
        arguments = map_tensors(spec.arguments(**spec_sizes), LAYOUTS[layout]) | options
        spots = torch.rand(arguments[main].shape) < 0.05
        spots.view(-1)[0] = True
        spoiled = arguments | {main: LAYOUTS[layout](arguments[main].masked_fill(spots, poison))}

        def spoiled_upstream(output):
            return upstream_like(output).masked_fill(upstream_like(output) > 1.8, poison)

        for inputs, upstream, result in (
            (spoiled, upstream_like, "output"),
            (arguments, spoiled_upstream, main),
        ):
            actual = evaluate(spec, inputs, [main], upstream)[result]
            exact = evaluate(spec.reference, cast(inputs, torch.float64), [main], upstream)[result]
            clean = exact.isfinite()
            assert not clean.all()
            torch.testing.assert_close(actual[clean].double(), exact[clean], rtol=1e-4, atol=1e-4)
