"""How the tests compare an operator with its reference, and the memory layouts that they try."""

import functools
import hashlib

import torch

import driveops
from driveops_testing.arguments import as_tuple, cast, channels_last, with_gradients


def upstream_like(output):
    """The same for any dtype: every value is exact in bfloat16."""
    values = torch.randint(-64, 65, output.shape, generator=torch.Generator().manual_seed(1)) / 32
    return values.to(output)


def _poison_cache():
    """An earlier call's results would hide the elements that the next does not write. These bits are NaN."""
    if num_bytes := driveops.memory.cached_bytes():
        driveops.memory.empty_cache()
        indices = torch.zeros(num_bytes // 1024, dtype=torch.int32, device="cpu")
        driveops.group_points(torch.empty(1, 256, dtype=torch.float32, device="cpu"), indices).view(
            torch.int32
        ).fill_(-1)


def evaluate(function, arguments, variables, upstream=upstream_like):
    """The results and the gradients, by name."""
    _poison_cache()
    arguments = with_gradients(arguments, variables)
    output, *others = as_tuple(getattr(function, "all_results", function)(**arguments))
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
    actual, exact = actual.double(), exact.double()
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


def _reference_results(op, arguments, upstream_values):
    """References take most of the tests' time, and the same numbers come in many layouts and variants."""
    arguments = arguments if op.exact else cast(arguments, torch.float64)
    values = *arguments.values(), upstream_values.double()
    key = op.full_name, op.variables, *arguments, *map(_fingerprint, values)
    if key not in _RECENT_REFERENCES:
        if len(_RECENT_REFERENCES) == 1000:
            del _RECENT_REFERENCES[next(iter(_RECENT_REFERENCES))]
        reference = functools.partial(op.all_results, driveops.reference)
        _RECENT_REFERENCES[key] = evaluate(reference, arguments, op.variables, upstream_values.to)
    return _RECENT_REFERENCES[key]


def assert_matches_reference(op, arguments, function=None, upstream=upstream_like):
    actual = evaluate(function or op, arguments, op.variables, upstream)
    exact = _reference_results(op, arguments, upstream(actual["output"]))
    main_input = next(iter(arguments.values()))
    dtypes = [arguments[name].dtype for name in op.variables if op.promotes]
    result_dtype = functools.reduce(torch.promote_types, dtypes, main_input.dtype)
    inner = op.inner_rounding(arguments, upstream(actual["output"]), main_input.device)
    for name, value in actual.items():
        if op.exact:
            assert_identical(value, exact[name])
            continue
        if value.is_floating_point():
            assert value.dtype == (arguments[name].dtype if name in arguments else result_dtype), name
        assert_rounded_once(value, exact[name], name, main_input.dtype, inner.get(name))
    assert actual["output"].permute(op.result_order or tuple(range(actual["output"].ndim))).is_contiguous()


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def stored_in_order(tensor, axes):
    """The same values, with `axes` from outermost to innermost in memory."""
    return tensor.permute(axes).contiguous().permute([axes.index(axis) for axis in range(tensor.ndim)])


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
