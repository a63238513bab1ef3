"""Registration, compile, export, tracing, vmap and torch.func. What is not supported raises."""

import io

import pytest
import torch
from graphs import Model, resized
from harness import assert_identical, assert_matches_reference, evaluate
from ops import differentiable_operators, every_operator, operators_with_atomics, operators_with_known_sizes
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as functorch_config
from torch._functorch.aot_autograd import make_boxed_func
from torch.autograd import forward_ad
from torch.fx.experimental import _config as shape_config
from torch.utils._python_dispatch import TorchDispatchMode

import driveops
from driveops_testing.arguments import channels_last, map_tensors, tensor_names, with_gradients

pytestmark = pytest.mark.on_device


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func.namespace == "driveops":
            self.calls.append((func, args, result))
        return result


def loss_of(op, arguments):
    def loss(*variables):
        return op(**arguments | dict(zip(op.variables, variables, strict=True))).square().sum()

    return loss


def reference_gradients(op, arguments):
    results = evaluate(op.reference, arguments, op.variables, lambda output: 2 * output.detach())
    return tuple(results[name] for name in op.variables)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # Sizes that happen to be equal in one call are not to be assumed equal in the next.
    # The cache on disk would hold the backward graphs of another version of the code.
    with shape_config.patch(use_duck_shape=False), functorch_config.patch(enable_autograd_cache=False):
        yield


@every_operator
@pytest.mark.parametrize("relay", [torch.clone, channels_last], ids=["contiguous", "channels_last"])
def test_opcheck_of_both_passes(op, relay):
    with Recorder() as recorder:
        evaluate(op, map_tensors(op.arguments(), relay) | op.options[-1], op.variables)
    assert len(recorder.calls) == (2 if op.variables else 1)
    for index, (operator, arguments, _) in enumerate(recorder.calls):
        differentiable = index == 0 or op.supports_gradgrad
        inputs = [value.detach() if torch.is_tensor(value) else value for value in arguments]
        inputs[0].requires_grad_(differentiable and inputs[0].is_floating_point())
        torch.library.opcheck(operator, inputs)


@differentiable_operators
@pytest.mark.usefixtures("deterministic")
def test_only_needed_gradients_are_computed(op):
    arguments = op.arguments()
    everything = evaluate(op, arguments, op.variables)
    for name in op.variables:
        with Recorder() as recorder:
            alone = evaluate(op, arguments, [name])
        assert_identical(alone[name], everything[name])
        computed = recorder.calls[-1][2]
        computed = [computed] if torch.is_tensor(computed) else computed
        assert sum(gradient.numel() for gradient in computed) == arguments[name].numel()


@operators_with_atomics
@pytest.mark.usefixtures("deterministic")
@pytest.mark.slow
def test_a_compiled_function_follows_the_deterministic_flag(op):
    flags = []

    def compiler(graph, inputs):
        for node in graph.graph.nodes:
            if getattr(node.target, "namespace", "") == "driveops":
                given = zip(node.target._schema.arguments, node.args, strict=False)
                flags.extend(value for declared, value in given if declared.name == "deterministic")
        return make_boxed_func(graph)

    compiled = torch.compile(lambda **arguments: op(**arguments), backend=aot_autograd(fw_compiler=compiler))
    for enabled in False, True:
        torch.use_deterministic_algorithms(enabled)
        evaluate(compiled, op.arguments(), op.variables)
    passes = 1 + op.atomics_in_both_passes  # that take the flag
    assert flags == [False] * passes + [True] * passes


@every_operator
@pytest.mark.slow
def test_one_compilation_serves_all_sizes(op):
    model = Model(op, resized(op, 1))
    compiled = torch.compile(model, fullgraph=True, dynamic=True)

    def run(**arguments):
        return compiled(*model.tensors(arguments))

    assert_matches_reference(op, resized(op, 1), run)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_matches_reference(op, resized(op, 2), run)


@every_operator
@pytest.mark.slow
def test_sizes_given_as_integers_stay_symbolic(op):
    compiled = torch.compile(
        lambda **arguments: op(**arguments), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    assert_matches_reference(op, op.arguments(**{a: size + 1 for a, size in op.sizes.items()}), compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_matches_reference(op, op.arguments(**{a: size + 2 for a, size in op.sizes.items()}), compiled)


@every_operator
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.slow
def test_exported_program_runs_on_other_values_and_sizes(op, strict):
    example = resized(op, 1)
    model = Model(op, example)
    free = tuple((torch.export.Dim.AUTO,) * tensor.ndim for tensor in model.tensors(example))
    saved = io.BytesIO()
    torch.export.save(
        torch.export.export(model, model.tensors(example), dynamic_shapes=(free,), strict=strict), saved
    )
    loaded = torch.export.load(io.BytesIO(saved.getvalue())).module()
    assert_matches_reference(op, resized(op, 2), lambda **arguments: loaded(*model.tensors(arguments)))


@every_operator
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has dropped it; see .ci/run wheel")
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_trace_does_not_bake_in_the_example(op):
    example = resized(op, 0)
    model = Model(op, example)
    traced = torch.jit.trace(model, model.tensors(example))
    assert_matches_reference(op, resized(op, 2), lambda **arguments: traced(*model.tensors(arguments)))


@operators_with_known_sizes
def test_meta_tensors_give_the_shape(op):
    arguments = op.arguments(torch.float16)
    shaped, real = op(**map_tensors(arguments, lambda tensor: tensor.to("meta"))), op(**arguments)
    assert (shaped.shape, shaped.stride(), shaped.dtype) == (real.shape, real.stride(), real.dtype)


@operators_with_known_sizes
@pytest.mark.parametrize("count", [0, 3])
def test_vmap_over_each_tensor(op, count):
    arguments = op.arguments(torch.float64)
    for name in tensor_names(arguments):
        values = [op.arguments(torch.float64)[name] for _ in range(3)]
        expected = torch.stack([op.reference(**arguments | {name: value}) for value in values])
        mapped = torch.vmap(lambda value, name=name: op(**arguments | {name: value}), in_dims=1)
        torch.testing.assert_close(mapped(torch.stack(values, dim=1)[:, :count]), expected[:count])


@differentiable_operators
def test_func_grad(op):
    """Also pins the private call by which the operators notice a transform."""
    arguments = op.arguments(torch.float64)
    gradient = torch.func.grad(loss_of(op, arguments), argnums=tuple(range(len(op.variables))))
    actual = gradient(*(arguments[name] for name in op.variables))
    torch.testing.assert_close(actual, reference_gradients(op, arguments))


@every_operator
def test_functionalize(op):
    def functional(**arguments):
        names = tensor_names(arguments)
        function = torch.func.functionalize(
            lambda *each: op(**arguments | dict(zip(names, each, strict=True)))
        )
        return function(*(arguments[name] for name in names))

    arguments = op.arguments(torch.float64)
    torch.testing.assert_close(functional(**arguments), op.reference(**arguments), check_dtype=False)


@differentiable_operators
def test_backward_through_functionalize(op):
    arguments = with_gradients(op.arguments(torch.float64), op.variables)
    variables = [arguments[name] for name in op.variables]
    loss = torch.func.functionalize(loss_of(op, arguments))(*variables)
    torch.testing.assert_close(torch.autograd.grad(loss, variables), reference_gradients(op, arguments))


def test_a_tensor_that_outlives_a_transform_keeps_its_gradient():
    features, kept = torch.ones(1, 1, requires_grad=True), []
    torch.func.grad(lambda value: kept.append(value) or value.sum())(features)
    driveops.sparse_conv(kept[0], torch.zeros(1, 1).int(), torch.full((1, 1, 1), 3.0)).backward()
    assert features.grad == 3


@differentiable_operators
def test_per_sample_gradients(op):
    arguments = op.arguments(torch.float64)
    main, *others = op.variables
    samples = torch.stack([op.arguments(torch.float64)[main] for _ in range(3)])
    gradient = torch.func.grad(loss_of(op, arguments), argnums=tuple(range(len(op.variables))))
    actual = torch.vmap(lambda sample: gradient(sample, *(arguments[name] for name in others)))(samples)
    expected = zip(*(reference_gradients(op, arguments | {main: sample}) for sample in samples), strict=True)
    torch.testing.assert_close(actual, tuple(map(torch.stack, expected)))


@differentiable_operators
def test_backward_through_vmap(op):
    arguments = op.arguments(torch.float64)
    main = op.variables[0]

    def mapped(**inputs):
        return torch.vmap(lambda value: op(**inputs | {main: value}))(inputs[main][None])[0]

    assert_matches_reference(op, arguments, mapped)


@differentiable_operators
@pytest.mark.slow
def test_vmap_inside_compile(op):
    arguments = op.arguments(torch.float64)
    variables, loss = [arguments[name] for name in op.variables], loss_of(op, arguments)
    compiled = torch.compile(torch.vmap(loss), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*(variable[None] for variable in variables)), loss(*variables)[None])


@differentiable_operators
@pytest.mark.slow
def test_func_grad_inside_compile(op):
    arguments = op.arguments(torch.float64)
    variables = [arguments[name] for name in op.variables]
    compiled = torch.compile(torch.func.grad(loss_of(op, arguments)), fullgraph=True, backend="aot_eager")
    if torch.__version__ < "2.12":
        with pytest.raises(RuntimeError, match="functorch transforms"):
            compiled(*variables)
    else:
        torch.testing.assert_close(compiled(*variables), reference_gradients(op, arguments)[0])


@differentiable_operators
def test_forward_mode_raises(op):
    arguments = op.arguments()
    variables = tuple(arguments[name] for name in op.variables)
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(loss_of(op, arguments), variables, variables)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        loss_of(op, arguments)(*(forward_ad.make_dual(variable, variable) for variable in variables))


@differentiable_operators
@pytest.mark.slow
def test_forward_mode_raises_in_graphs_too(op):
    arguments = op.arguments()
    model = Model(op, arguments)
    main, *others = model.tensors(arguments)

    def tangent_of(function):
        return torch.func.jvp(lambda value: function(value, *others), (main,), (main,))[1]

    with pytest.raises(NotImplementedError, match="jvp"):
        tangent_of(torch.export.export(model, (main, *others)).module())
    with pytest.raises(Exception, match="no forward-mode derivative"):
        torch.compile(lambda: tangent_of(model), fullgraph=True, backend="aot_eager")()


@differentiable_operators
def test_second_order_is_right_or_raises(op):
    arguments = with_gradients(op.arguments(torch.float64) | op.options[-1], op.variables)
    main = op.variables[0]

    def by_autograd(function):
        (gradient,) = torch.autograd.grad(
            function(**arguments).pow(3).sum(), arguments[main], create_graph=True
        )
        return torch.autograd.grad(gradient.square().sum(), arguments[main])[0]

    def by_func(function):
        gradient = torch.func.grad(lambda value: function(**arguments | {main: value}).pow(3).sum())
        return torch.func.grad(lambda value: gradient(value).square().sum())(arguments[main])

    for second_order in by_autograd, by_func:
        if op.supports_gradgrad:
            torch.testing.assert_close(second_order(op), by_autograd(op.reference))
        else:
            with pytest.raises(NotImplementedError, match="only once"):
                second_order(op)
