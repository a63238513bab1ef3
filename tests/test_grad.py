"""`driveops.grad`. A function's arguments are found by their names, so a new one is tested as it appears."""

import inspect

import pytest
import torch
from harness import assert_identical, assert_rounded_once, evaluate, upstream_like
from ops import on_operators
from torch.utils._python_dispatch import TorchDispatchMode

import driveops
from driveops import grad
from driveops._operator import SCHEMAS
from driveops._trees import leaves
from driveops_testing.arguments import channels_last, tensor_names
from driveops_testing.op_db import OP_DB, OPERATORS

pytestmark = pytest.mark.on_device

WITH_FUNCTION = [op for op in OP_DB if f"{op.name}_backward" in grad.__all__]
with_each_option = pytest.mark.parametrize(
    ("op", "options"),
    [
        pytest.param(op, options, id=f"{op.full_name}-{number}")
        for op in WITH_FUNCTION
        for number, options in enumerate(op.options)
    ],
)


def parameters(function):
    return inspect.signature(function).parameters


def backward_of(op):
    return getattr(grad, f"{op.name}_backward")


def taking(parameter):
    return on_operators(op for op in WITH_FUNCTION if parameter in parameters(backward_of(op)))


def accepted(function, arguments):
    return {name: value for name, value in arguments.items() if name in parameters(function)}


def backward_arguments(op, arguments):
    """Runs the forward pass, and gives what its gradient function takes."""
    output = op(**arguments)
    bound = inspect.signature(getattr(driveops, op.name)).bind(**op.adapt(**arguments))
    bound.apply_defaults()
    known = {f"{name}_size": arguments[name].shape for name in tensor_names(arguments)} | bound.arguments
    saved = {"max": "argmax", "mean": "counts"}.get(known.get("mode", "max"))
    if forward := getattr(grad, f"{op.name}_with_{saved}", None):
        same_output, known[saved] = forward(**accepted(forward, known))
        torch.testing.assert_close(same_output, output)
    known["num_inputs"] = len(next(iter(arguments.values())))
    return accepted(backward_of(op), known | {"grad_output": upstream_like(output)})


def test_each_backward_kernel_has_a_function():
    kernels = {name.removeprefix("_") for name in SCHEMAS if name.endswith("_backward")}
    functions = {name for name in grad.__all__ if name.endswith("_backward")}
    assert functions == kernels, "define <operator>_backward beside the operator, with @export_to_grad"
    assert functions == {f"{op.name}_backward" for op in WITH_FUNCTION}


@on_operators(WITH_FUNCTION)
def test_a_function_has_its_operators_names_order_and_defaults(op):
    forward, backward = parameters(getattr(driveops, op.name)), parameters(backward_of(op))
    assert next(iter(backward)) == "grad_output"
    shared = [name for name in forward if name in backward]
    assert [name for name in backward if name in forward] == shared
    for name in shared:
        assert (backward[name].default, backward[name].kind) == (forward[name].default, forward[name].kind)


@with_each_option
def test_gradients_are_those_of_the_reference(op, options):
    arguments = op.arguments(torch.float64) | options
    variables = [name for name in op.variables if arguments[name] is not None]
    expected = evaluate(op.reference, arguments, variables)
    gradients = leaves(backward_of(op)(**backward_arguments(op, arguments)))
    order = {name: position for position, name in enumerate(parameters(getattr(driveops, op.name)))}
    names = sorted(variables, key=lambda name: order.get(name, -1))  # the tensors of a list come first
    for name, gradient in zip(names, [each for each in gradients if each is not None], strict=True):
        assert gradient.dtype == torch.float64
        assert_rounded_once(gradient, expected[name], name, torch.float64)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "driveops":
            self.names.append(func.__name__)
        return func(*args, **kwargs or {})


@with_each_option
def test_only_the_backward_kernel_runs(op, options):
    arguments = backward_arguments(op, op.arguments() | options)
    with Calls() as calls:
        backward_of(op)(**arguments)
    assert calls.names == [f"_{op.name}_backward.default"]


@on_operators(WITH_FUNCTION)
def test_a_function_compiles_to_one_graph(op, deterministic):
    arguments, function = backward_arguments(op, op.arguments()), backward_of(op)
    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    assert_identical(compiled(**arguments), function(**arguments))


@taking("output_mask")
def test_the_mask_selects_gradients(op, deterministic):
    arguments, function = backward_arguments(op, op.arguments()), backward_of(op)
    expected = function(**arguments)
    for kept in range(len(expected)):
        mask = [position == kept for position in range(len(expected))]
        wanted = tuple(gradient if flag else None for gradient, flag in zip(expected, mask, strict=True))
        torch.testing.assert_close(function(**arguments, output_mask=mask), wanted)
    with pytest.raises(
        ValueError, match=rf"_backward: output_mask must be {len(expected)} flags, got \[True\]"
    ):
        function(**arguments, output_mask=[True])


@pytest.mark.parametrize(("name", "absent"), [("deform_conv2d", ["bias", "mask"]), ("sparse_conv", ["bias"])])
def test_an_absent_input_has_no_gradient(name, absent):
    op = OPERATORS[name]
    gradients = backward_of(op)(**backward_arguments(op, op.arguments() | dict.fromkeys(absent)))
    assert [each is None for each in gradients] == [False] * (len(gradients) - len(absent)) + [True] * len(
        absent
    )


@taking("channels_last")
def test_the_gradient_may_be_channels_last(op):
    arguments = backward_arguments(op, op.arguments())
    first, last = (backward_of(op)(**arguments, channels_last=flag) for flag in (False, True))
    assert (first.stride(), last.stride()) == (last.contiguous().stride(), channels_last(first).stride())
    torch.testing.assert_close(last, first)


@pytest.mark.parametrize("name", ["deform_conv2d", "grid_sample_3d"])
def test_the_gradient_has_the_layout_of_its_input(name):
    op = OPERATORS[name]
    arguments = op.arguments()
    for input in arguments["input"], channels_last(arguments["input"]):
        assert (
            backward_of(op)(**backward_arguments(op, arguments | {"input": input}))[0].stride()
            == input.stride()
        )


def test_lift_splat_has_the_gradients_of_frustum_pool():
    op = OPERATORS["lift_splat"]
    arguments = op.arguments(torch.float64)
    expected = evaluate(op.reference, arguments, ("feats", "depth"))
    feats, depth = arguments.pop("feats"), arguments.pop("depth")
    cells = driveops.frustum_cells(**arguments, featmap_size=feats.shape[3:])
    gradients = grad.frustum_pool_backward(upstream_like(expected["output"]), feats, depth, cells)
    torch.testing.assert_close(gradients, (expected["feats"], expected["depth"]))


def test_argmax_and_counts_of_voxels(device):
    features = torch.tensor([[[1.0, 7], [5, 7]], [[5, 9], [-1, -2]]], device=device)
    indices = torch.tensor([[0, 0], [0, 2]], device=device)
    assert grad.voxel_reduce_with_argmax(features, indices, 3)[1].tolist() == [[1, 2], [-1, -1], [3, 3]]
    assert grad.voxel_reduce_with_counts(features, indices, 3)[1].tolist() == [3, 0, 1]


def test_argmax_of_a_sparse_pool_is_a_kernel_offset(device):
    features = torch.tensor([[1.0], [-2], [3]], device=device)
    rules = torch.tensor([[-1, 2, -1], [1, 0, -1]], device=device)
    assert grad.sparse_max_pool_with_argmax(features, rules)[1].tolist() == [[1], [0], [-1]]


@on_operators(WITH_FUNCTION)
def test_a_grad_output_of_another_rank_is_refused(op):
    arguments = backward_arguments(op, op.arguments())
    with pytest.raises(ValueError, match=rf"^{op.name}(_backward)?: \w+ must be"):
        backward_of(op)(**arguments | {"grad_output": arguments["grad_output"].sum()})


@on_operators(WITH_FUNCTION)
def test_a_missing_or_flat_tensor_is_named(op):
    arguments = backward_arguments(op, op.arguments())
    for name in set(tensor_names(arguments)) - set(op.optional):
        with pytest.raises(ValueError, match=rf"^{op.name}_backward: {name} must be a Tensor.*, got None"):
            backward_of(op)(**arguments | {name: None})
        with pytest.raises(ValueError, match=rf"^{op.name}(_backward)?: {name} must be"):
            backward_of(op)(**arguments | {name: arguments[name].sum().to(arguments[name].dtype)})


def test_a_transposed_grad_output_is_described_as_it_was_given():
    op = OPERATORS["multi_view_sample"]
    arguments = backward_arguments(op, op.arguments())
    right = arguments["grad_output"]
    with pytest.raises(ValueError, match="grad_output must be") as caught:
        backward_of(op)(**arguments | {"grad_output": right.transpose(2, 3)})
    assert str(caught.value).endswith(f"{list(right.shape)}, got {list(right.transpose(2, 3).shape)}")


@taking("mode")
def test_an_unknown_mode_is_refused(op):
    with pytest.raises(ValueError, match=f"^{op.name}_backward: mode must be one of .*, got 'median'"):
        backward_of(op)(**backward_arguments(op, op.arguments()) | {"mode": "median"})


@pytest.mark.parametrize(
    ("name", "mode", "saved"),
    [
        ("roi_align", {"mode": "max"}, "argmax"),
        ("border_align", {}, "argmax"),
        ("sparse_max_pool", {}, "argmax"),
        ("voxel_reduce", {"mode": "max"}, "argmax"),
        ("voxel_reduce", {"mode": "mean"}, "counts"),
    ],
)
def test_what_the_forward_pass_saved_is_checked(name, mode, saved):
    op = OPERATORS[name]
    arguments = backward_arguments(op, op.arguments() | mode)
    with pytest.raises(ValueError, match=f"^{name}_backward: {saved} must be a Tensor.*, got None"):
        backward_of(op)(**arguments | {saved: None})
    for wrong in arguments[saved][1:], arguments[saved].long():
        with pytest.raises(ValueError, match=f"^{name}_backward: {saved} must be"):
            backward_of(op)(**arguments | {saved: wrong})


@pytest.mark.parametrize(("name", "mode"), [("roi_align", {"mode": "max"}), ("border_align", {})])
@pytest.mark.parametrize("value", [-7, 2**31 - 1])
def test_an_argmax_that_names_no_sample_adds_nothing(name, mode, value):
    op = OPERATORS[name]
    arguments = backward_arguments(op, op.arguments() | mode)
    assert not backward_of(op)(**arguments | {"argmax": torch.full_like(arguments["argmax"], value)}).any()
