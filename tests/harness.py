"""What the operator suite knows about an operator, and how it compares one with its reference."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import torch

import driveops
from driveops.cli.check.rounding import inner_rounding

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
DEVICE = "cpu"  # of the arguments. conftest.py changes it for the tests marked `on_device`


@dataclass(frozen=True)
class Spec:
    name: str
    build: Callable  # (**sizes) -> keyword arguments, with float64 tensors; the first is the main input
    sizes: dict  # small, and unequal on all axes
    large: dict  # sizes that many threads share
    variables: tuple = ()  # the arguments that have a gradient
    options: tuple = ({},)  # between them, each scalar at a value that is not its default
    coordinates: tuple = ()  # floating-point arguments that hold positions
    needs: tuple = ()  # sizes that cannot be 0
    must_be_finite: tuple = ()  # tensors in which any other value is an error on the CPU
    linear: bool = False  # then it is differentiable to any order
    atomics: bool = False  # whether a CUDA kernel uses them unless asked not to
    promotes: bool = False  # whether the result has the widest dtype of the inputs, not the first
    optional: tuple = ()  # tensors that may be None
    channel_axis: int = 1  # of the main input
    like_main: tuple = ()  # tensors that must have the main input's dtype
    result_order: tuple = ()  # its axes from outermost to innermost in memory, unless it is contiguous
    adapt: Callable = dict  # (**arguments) -> those of the function, where that takes tensors in a list
    exact: bool = False  # whether it equals the reference bit for bit, with both in the input's precision
    batch_is_optional: tuple = ()  # tensors that are also valid without their first axis
    sized_by_data: bool = False  # then it waits for a GPU, and has no meta kernel and no vmap
    main_result: int = 0  # of several
    label: str = ""  # of a second spec for one operator

    @property
    def id(self):
        return f"{self.name}-{self.label}" if self.label else self.name

    def __call__(self, **arguments):
        return self.all_results(**arguments)[0]

    def reference(self, **arguments):
        return self.all_results(driveops.reference, **arguments)[0]

    def all_results(self, module=driveops, /, **arguments):
        """The suite differentiates the first, and follows it through the transforms."""
        results = _as_tuple(getattr(module, self.name)(**self.adapt(**arguments)))
        return results[self.main_result :] + results[: self.main_result]

    def with_main_in(self, dtype, arguments):
        return arguments | cast(
            {name: arguments[name] for name in (next(iter(arguments)), *self.like_main)}, dtype
        )

    def arguments(self, dtype=torch.float32, **sizes):
        return map_tensors(cast(self.build(**self.sizes | sizes), dtype), lambda tensor: tensor.to(DEVICE))


def _as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def tensor_names(arguments):
    return [name for name, value in arguments.items() if torch.is_tensor(value)]


def map_tensors(arguments, function):
    return arguments | {name: function(arguments[name]) for name in tensor_names(arguments)}


def cast(arguments, dtype):
    return map_tensors(arguments, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)


def with_gradients(arguments, variables):
    return arguments | {name: arguments[name].detach().requires_grad_() for name in variables}


def upstream_like(output):
    """The same for any dtype: every value is exact in bfloat16."""
    values = torch.randint(-64, 65, output.shape, generator=torch.Generator().manual_seed(1)) / 32
    return values.to(output)


def evaluate(function, arguments, variables, upstream=upstream_like):
    """The results and the gradients, by name."""
    arguments = with_gradients(arguments, variables)
    output, *others = _as_tuple(getattr(function, "all_results", function)(**arguments))
    leaves = [arguments[name] for name in variables]
    if output.requires_grad:
        gradients = torch.autograd.grad(output, leaves, upstream(output), materialize_grads=True)
    else:
        gradients = map(torch.zeros_like, leaves)
    others = {f"output {number}": other for number, other in enumerate(others, start=2)}
    return {"output": output.detach(), **others, **dict(zip(variables, gradients, strict=True))}


def tolerance(dtype, exact, arithmetic):
    """Relative, for one rounding to `dtype`, and absolute, for float32 (or float64) arithmetic."""
    finite = exact[exact.isfinite()]
    scale = max(float(finite.abs().max()), 1) if finite.numel() else 1
    return torch.finfo(dtype).eps * 0.51, scale * (1e-12 if arithmetic == dtype == torch.float64 else 2e-5)


def assert_rounded_once(actual, exact, what, arithmetic=torch.float32, inner=None):
    """`inner` bounds for each element what an earlier rounding adds."""
    if not actual.is_floating_point():
        torch.testing.assert_close(actual, exact, rtol=0, atol=0)
        return
    relative, absolute = tolerance(actual.dtype, exact, arithmetic)
    actual = actual.double()
    if inner is not None:
        actual = actual - (actual - exact).clamp(-inner, inner).nan_to_num(0, 0, 0)
    torch.testing.assert_close(
        actual,
        exact,
        rtol=relative,
        atol=absolute,
        equal_nan=True,
        msg=lambda message: f"{what}: {message}",
    )


def _fingerprint(value):
    if not torch.is_tensor(value):
        return repr(value)
    exact = value.detach().to("cpu", torch.float64 if value.is_floating_point() else torch.int64)
    return (
        value.shape,
        value.is_floating_point() and value.dtype,
        hashlib.sha1(exact.numpy().tobytes()).digest(),
    )


_RECENT_REFERENCES = {}


def _reference_results(spec, arguments, upstream_values):
    """References take most of the tests' time, and the same numbers come in many layouts and variants."""
    arguments = arguments if spec.exact else cast(arguments, torch.float64)
    values = *arguments.values(), upstream_values.double()
    key = spec.id, spec.variables, *arguments, *map(_fingerprint, values)
    if key not in _RECENT_REFERENCES:
        if len(_RECENT_REFERENCES) == 1000:
            del _RECENT_REFERENCES[next(iter(_RECENT_REFERENCES))]
        reference = functools.partial(spec.all_results, driveops.reference)
        _RECENT_REFERENCES[key] = evaluate(reference, arguments, spec.variables, upstream_values.to)
    return _RECENT_REFERENCES[key]


def assert_matches_reference(spec, arguments, function=None, upstream=upstream_like):
    actual = evaluate(function or spec, arguments, spec.variables, upstream)
    exact = _reference_results(spec, arguments, upstream(actual["output"]))
    main_input = next(iter(arguments.values()))
    dtypes = [arguments[name].dtype for name in spec.variables if spec.promotes]
    result_dtype = functools.reduce(torch.promote_types, dtypes, main_input.dtype)
    inner = inner_rounding(spec.name, arguments, upstream(actual["output"]), main_input.device)
    for name, value in actual.items():
        if spec.exact:
            assert_identical(value, exact[name])
            continue
        if value.is_floating_point():
            assert value.dtype == (arguments[name].dtype if name in arguments else result_dtype), name
        assert_rounded_once(value, exact[name], name, main_input.dtype, inner.get(name))
    assert actual["output"].permute(spec.result_order or tuple(range(actual["output"].ndim))).is_contiguous()


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def stored_in_order(tensor, axes):
    """The same values, with `axes` from outermost to innermost in memory."""
    return tensor.permute(axes).contiguous().permute([axes.index(axis) for axis in range(tensor.ndim)])


def channels_last(tensor, axis=1):
    return tensor.movedim(axis, -1).contiguous().movedim(-1, axis) if tensor.ndim > 1 else tensor


def _within_poison(tensor, step):
    poison = torch.nan if tensor.is_floating_point() else 77
    around = tensor.new_full([size * step + 2 for size in tensor.shape], poison)
    return around[(slice(1, -1, step),) * tensor.ndim].copy_(tensor)


def _misaligned(tensor):
    """Dense, from the second element of its memory."""
    return tensor.new_empty(tensor.numel() + 1).as_strided(tensor.shape, tensor.stride(), 1).copy_(tensor)


LAYOUTS = {
    "contiguous": lambda tensor: tensor.contiguous(),
    "channels_last": channels_last,
    "transposed": lambda tensor: stored_in_order(tensor, list(reversed(range(tensor.ndim)))),
    "cropped": lambda tensor: _within_poison(tensor, 1),
    "gapped": lambda tensor: _within_poison(tensor, 2),
    "misaligned": lambda tensor: _misaligned(tensor.contiguous()),
    "misaligned_channels_last": lambda tensor: _misaligned(channels_last(tensor)),
}
