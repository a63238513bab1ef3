"""The epilogue of sparse convolution, and `fuse`, which must give what the model gave."""

import copy
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from harness import assert_identical
from torch import nn
from torch.nn import functional as F

from driveops import reference, sparse
from driveops.compat._mx_driving import sparse as mx_layers
from driveops.compat._mx_driving import sparse_modules as mx_modules
from driveops.sparse import SparseConv3d, SparseConvTensor, SparseSequential, SubMConv3d, fuse, fused_steps
from driveops_testing.families.sparse import draw_sites
from driveops_testing.operators.sparse_conv import OP
from driveops_testing.workloads.stand_in import spconv_stand_in

SHAPE = [6, 7, 8]
NORM, SUM, RELU = "batch_norm", "residual", "relu"


def with_epilogue(features, rules, weight, bias, **epilogue):
    return torch.ops.driveops.sparse_conv(features, rules, weight, bias, False, **epilogue)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("channels", "outputs"), [(5, 7), (16, 40), (8, 136)])
def test_the_epilogue_rounds_once(dtype, channels, outputs):
    arguments = OP.arguments(dtype, outputs=70, channels=channels, output_channels=outputs)
    features, rules, weight, bias = (arguments[name] for name in ("features", "rules", "weight", "bias"))
    sums = reference.sparse_conv(features.double(), rules, weight.double())
    scale, residual = torch.randn(outputs), torch.randn(70, outputs).to(dtype)
    strided = residual.T.contiguous().T
    for epilogue, expected in [
        ({"scale": scale}, sums * scale + bias),
        ({"residual": strided}, sums + bias + residual),
        ({"relu": True}, (sums + bias).relu()),
        ({"scale": scale, "residual": residual, "relu": True}, (sums * scale + bias + residual).relu()),
    ]:
        actual = with_epilogue(features, rules, weight, bias, **epilogue)
        eps, sums_eps = torch.finfo(dtype).eps, torch.finfo(torch.promote_types(dtype, torch.float32)).eps
        assert actual.dtype == dtype
        torch.testing.assert_close(actual.double(), expected, rtol=eps / 2, atol=200 * sums_eps)


@pytest.mark.usefixtures("variant")
def test_nan_passes_the_relu_and_half_sums_do_not_overflow():
    features = torch.tensor([[torch.nan], [-torch.inf], [6e4], [1]]).half()
    weight, rules = torch.full((1, 1, 1), 4.0).half(), torch.tensor([[0, 1, 2, -1, 3]])
    residual = torch.tensor([[0], [0], [0], [2], [torch.nan]]).half()
    actual = with_epilogue(
        features, rules, weight, None, scale=torch.tensor([1 / 8]), residual=residual, relu=True
    )
    assert_identical(actual.flatten(), torch.tensor([torch.nan, 0, 3e4, 2, torch.nan]).half())


@pytest.mark.usefixtures("variant")
def test_a_bad_rule_is_not_hidden(pytestconfig):
    arguments = torch.ones(1, 1), torch.tensor([[0, 1]]), -torch.ones(1, 1, 1), None
    if pytestconfig.getoption("kernels") == "cpu":
        with pytest.raises((ValueError, RuntimeError), match="below the number of input rows"):
            with_epilogue(*arguments, relu=True)
    else:
        actual = with_epilogue(*arguments, scale=torch.zeros(1), relu=True)
        assert_identical(actual.flatten(), torch.tensor([0, torch.nan]))


def test_a_bad_epilogue_and_its_gradient_are_refused():
    arguments = torch.ones(2, 1, requires_grad=True), torch.tensor([[0, 1]]), torch.ones(3, 1, 1), None
    for name, bad in (
        ("scale", torch.ones(2)),
        ("residual", torch.ones(1, 3)),
        ("residual", torch.ones(2, 3).half()),
    ):
        with pytest.raises((ValueError, RuntimeError), match=f"sparse_conv: {name} must"):
            with_epilogue(*arguments, **{name: bad})
    for epilogue in {"relu": True}, {"scale": torch.ones(3)}, {"residual": torch.ones(2, 3)}:
        with pytest.raises(NotImplementedError, match="has no gradient"):
            with_epilogue(*arguments, **epilogue).sum().backward()


def voxels(count=60, dtype=torch.float32, library=sparse):
    indices = draw_sites(count, 2, *SHAPE).int()
    return library.SparseConvTensor(torch.randn(count, 4, dtype=dtype), indices, SHAPE, 2)


def trained(model):
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.SyncBatchNorm):
            for tensor in filter(torch.is_floating_point, norm.state_dict().values()):
                tensor.uniform_(0.3, 1.5)
    return model.eval()


class Block(sparse.SparseModule):
    """`body(self, x)` is its forward pass."""

    def __init__(self, body, library=sparse):
        super().__init__()
        self.body, self.relu = body, nn.ReLU(inplace=True)
        self.conv, self.other = library.SubMConv3d(4, 4, 3), library.SubMConv3d(4, 4, 3, bias=False)
        self.norm, self.other_norm = nn.BatchNorm1d(4), nn.BatchNorm1d(4, eps=0.1, affine=False)

    def forward(self, x):
        return self.body(self, x)


def basic(self, x):
    out = self.conv(x)
    out = out.replace_feature(self.relu(self.norm(out.features)))
    out = self.other(out)
    out.features = self.other_norm(out.features)
    out.features += x.features
    return out.replace_feature(self.relu(out.features))


def with_shortcut(self, x):
    rows = self.norm(self.conv(x).features)
    return torch.relu(rows + self.other_norm(self.other(x).features))


def sum_of_sparse_tensors(self, x):
    return F.relu((x + self.conv(x)).features)


def two_norms_and_a_bias(self, x):
    return self.other_norm(self.norm(self.conv(x).features) + self.norm.bias).relu_()


def result_used_twice(self, x):
    rows = self.conv(x).features
    return rows, self.relu(self.norm(rows))


def norm_used_twice(self, x):
    rows = self.norm(self.conv(x).features)
    return (rows + x.features).relu() * 2 - rows


def alias_changed_in_place(self, x):
    rows = alias = self.conv(x).features
    before = rows + x.features
    rows.relu_()
    return alias, before


def added_to_itself(self, x):
    rows = self.conv(x).features
    return (rows + rows).relu()


def input_overwritten(self, x):
    rows = self.norm(self.conv(x).features)
    x.features[:, :2].zero_()
    return rows.relu()


def residual_overwritten(self, x):
    identity = x.features * 2
    rows = self.conv(x).features + identity
    identity[0] = 7
    return rows.relu()


def statistics_overwritten(self, x):
    rows = self.norm(self.conv(x).features)
    F.batch_norm(x.features, self.norm.running_mean, self.norm.running_var, training=True, momentum=1)
    return rows.relu()


def steps_out_of_order(self, x):
    rows = self.norm(self.conv(x).features.relu())
    return self.other_norm(self.other(x).features + rows)


def sums_that_do_not_fit(self, x):
    addends = x.features[:1], x.features.double(), 1.5
    return *(self.conv(x).features + each for each in addends), self.other(x).features.add(
        x.features, alpha=2
    )


def shared_layers(self, x):
    x = x.replace_feature(self.norm(self.conv(x).features))
    return self.norm(self.other_norm(self.conv(x).features))


def read_by_torchscript(self, x):
    script = torch.jit.CompilationUnit("def gate(rows):\n    return rows.mul_(2) * rows[:, :1]\n")
    return script.gate(self.conv(x).features), script.gate(self.norm(self.other(x).features))


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, rows: rows * 2)


def read_by_a_function(self, x):
    rows = self.norm(self.conv(x).features)
    return Doubled.apply(rows), rows


BODIES = {
    basic: [(NORM, RELU), (NORM, SUM, RELU)],
    with_shortcut: [(NORM, SUM, RELU), (NORM,)],
    sum_of_sparse_tensors: [(SUM, RELU)],
    two_norms_and_a_bias: [(NORM, "bias", NORM, RELU)],
    result_used_twice: [()],
    norm_used_twice: [(NORM,)],
    alias_changed_in_place: [()],
    added_to_itself: [()],
    input_overwritten: [(NORM,)],
    residual_overwritten: [(SUM,)],
    statistics_overwritten: [(NORM,)],
    steps_out_of_order: [(RELU,), (SUM,)],
    sums_that_do_not_fit: [(), ()],
    shared_layers: [(NORM, NORM)],
    read_by_torchscript: [(), (NORM,)],
    read_by_a_function: [(NORM,)],
}


def assert_same_results(model, x, context=torch.no_grad, **tolerances):
    """Returns what was folded."""
    fused, results = fuse(model), []
    for each in model, fused:
        with context():
            result = each(x.replace_feature(x.features.clone()))
        result = result.features if isinstance(result, SparseConvTensor) else result
        results.append(result if isinstance(result, tuple) else (result,))
    assert {type(each) for each in results[1]} == {torch.Tensor}
    torch.testing.assert_close(results[1], results[0], **tolerances)
    torch.testing.assert_close(fused.state_dict(), model.state_dict())
    return list(fused_steps(fused).values())


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("body", BODIES, ids=lambda body: body.__name__)
def test_blocks_as_people_write_them(body, context):
    steps = assert_same_results(trained(Block(body)), voxels(), context)
    is_copied = context is torch.inference_mode and body in (input_overwritten, residual_overwritten)
    assert steps == ([(*BODIES[body][0], RELU)] if is_copied else BODIES[body])


def through_numpy(tensor):
    return tensor.detach().numpy().fill


def through_dlpack(tensor):
    return np.from_dlpack(tensor.detach() if tensor.requires_grad else tensor).fill


def through_torchscript(tensor):
    script = torch.jit.CompilationUnit("def fill(rows, value: float):\n    rows.fill_(value)\n")
    return lambda value: script.fill(tensor, value)


@pytest.mark.cpu
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("writer", [through_numpy, through_dlpack, through_torchscript])
@pytest.mark.parametrize("target", range(7))
def test_a_write_that_no_mode_sees_is_harmless_or_refused(target, writer, context):
    def body(self, x):
        x, identity = self.other(x), x.features * 2
        x.features.sum()
        own = *self.conv.parameters(), self.norm.running_mean, self.norm.running_var, self.norm.weight
        fill = writer((x.features, identity, *own)[target])
        rows = self.norm(self.conv(x).features) + identity
        fill(3.0)
        return rows

    if writer is through_torchscript and (target, context) != (1, torch.inference_mode):
        with pytest.raises(RuntimeError, match="wrote into the input"):
            assert_same_results(trained(Block(body)), voxels(), context)
    else:
        assert assert_same_results(trained(Block(body)), voxels(), context) == [(NORM, SUM), ()]


@pytest.mark.cpu
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_layers_copy_nothing_from_each_other(context):
    fused, x = fuse(trained(SparseSequential(Block(basic), Block(basic)))), voxels()
    fused(x)  # builds the rules
    with context(), torch.autograd.profiler.profile() as calls:
        fused(x)
    names = [event.name for event in calls.function_events]
    assert (names.count("driveops::sparse_conv"), names.count("aten::clone")) == (4, 0)


@pytest.mark.cpu
def test_another_stream_waits_for_what_was_deferred():
    ran = []

    class Side(torch.cpu.Stream):
        def wait_stream(self, stream):
            ran.append(type(kept[0]))

    def body(self, x):
        kept.append(self.conv(x).features)
        with torch.cpu.stream(Side()):
            return kept[0].relu()

    kept = []
    fuse(Block(body))(voxels())
    assert ran == [torch.Tensor]


def unet(library=sparse, **capacity):
    def normed(layer, norm=nn.BatchNorm1d):
        return library.SparseSequential(layer, norm(4), nn.ReLU())

    return trained(
        library.SparseSequential(
            normed(library.SparseConv3d(4, 4, 3, 2, 1, indice_key="down", **capacity)),
            Block(basic, library),
            normed(library.SparseInverseConv3d(4, 4, 3, indice_key="down"), nn.SyncBatchNorm),
            normed(library.SparseConvTranspose3d(4, 4, 2, 2)),
            normed(library.SubMConv3d(4, 4, 1)),
        )
    )


UNET_STEPS = [(NORM, RELU), *BODIES[basic], *[(NORM, RELU)] * 3]


@pytest.mark.parametrize("count", [60, 1, 0])
@pytest.mark.parametrize("capacity", [None, 100])
def test_every_kind_of_layer_with_and_without_padding(count, capacity):
    assert assert_same_results(unet(capacity=capacity), voxels(count)) == UNET_STEPS


@pytest.mark.cpu
def test_spconvs_layers_also_on_repeated_sites():
    spconv = spconv_stand_in()
    x = voxels(library=spconv)
    assert assert_same_results(unet(spconv), x) == UNET_STEPS[:-1]
    x.indices = torch.cat([x.indices[:-5], x.indices[:5]])
    assert_same_results(trained(Block(basic, spconv)), x)


@pytest.mark.parametrize("count", [60, 0])
def test_mx_drivings_layers(count):
    down = mx_layers.SparseConv3d(4, 4, 3, 2, 1, indice_key="down")
    up = mx_layers.SparseInverseConv3d(4, 4, 3, indice_key="down")
    layers = down, nn.BatchNorm1d(4), nn.ReLU(), Block(basic, mx_layers), up, nn.ReLU()
    model, x = trained(mx_modules.SparseSequential(*layers)), voxels(count, library=mx_layers)
    assert assert_same_results(model, x) == [*UNET_STEPS[:3], (RELU,)]


@pytest.mark.cpu
def test_other_types_and_autocast():
    assert (
        assert_same_results(unet().double(), voxels(dtype=torch.float64), rtol=1e-12, atol=1e-12)
        == UNET_STEPS
    )
    assert assert_same_results(unet().half(), voxels(dtype=torch.float16), rtol=0.01, atol=0.01) == UNET_STEPS
    with torch.autocast("cpu"):
        assert assert_same_results(unet(), voxels(), rtol=0.05, atol=0.05) == UNET_STEPS
        # The sum with float32 features is float32.
        assert assert_same_results(trained(Block(sum_of_sparse_tensors)), voxels(), rtol=0, atol=0) == [()]


@pytest.mark.emulator
def test_a_write_into_indices_that_torch_misses_still_gives_nan():
    fused, x = fuse(trained(Block(with_shortcut))), voxels()
    assert fused(x).isfinite().all()
    x.indices.data.copy_(x.indices.flip(0))
    assert fused(x).isnan().all()
    assert set(fused_steps(fused).values()) == set(BODIES[with_shortcut])


def test_norms_with_batch_statistics_run_as_before():
    untracked = SparseSequential(SubMConv3d(4, 4, 3), nn.BatchNorm1d(4, track_running_stats=False), nn.ReLU())
    assert assert_same_results(untracked.eval(), voxels()) == [()]
    assert assert_same_results(unet(capacity=100)[:2].train(), voxels()) == [()] * 3


def test_hooks_see_and_change_what_they_did():
    model, seen = trained(Block(basic)), []
    model.conv.register_forward_hook(lambda module, inputs, output: seen.append(output.features))
    model.other_norm.register_forward_hook(lambda module, inputs, output: output * 3)
    assert assert_same_results(model, voxels()) == [(), ()]
    assert_identical(*seen)


def test_gradients_are_the_models():
    model, x = trained(Block(basic)), voxels()
    fused = fuse(model)
    fused(x)
    assert list(fused_steps(fused).values()) == BODIES[basic]  # also without no_grad
    x.features.requires_grad_()
    assert_identical(*(torch.autograd.grad(each(x).features.sum(), x.features) for each in (fused, model)))
    assert not fused_steps(fused)
    pair = fused.train().requires_grad_(), model.train()
    assert_identical(*(torch.autograd.grad(each(x).features.sum(), [*each.parameters()]) for each in pair))


def test_the_model_is_left_alone_and_the_copy_is_a_module_like_any():
    model, x = trained(Block(basic)), voxels()
    fused = fuse(model)
    fused.load_state_dict(trained(Block(basic)).state_dict())
    expected = copy.deepcopy(model)
    expected.load_state_dict(fused.state_dict())
    assert all(each.requires_grad for each in model.parameters())
    assert not torch.equal(model.conv.weight, fused.conv.weight)
    for each in fused, fuse(fused), pickle.loads(pickle.dumps(fused)), copy.deepcopy(fused):
        torch.testing.assert_close(each(x).features, expected(x).features)
        assert list(fused_steps(each).values()) == BODIES[basic]
    with torch.no_grad():
        model(x)
    assert not fused_steps(model)


def test_threads_share_a_model_and_nothing_outlives_a_call():
    model, inputs = unet(), [voxels() for _ in range(8)]
    fused = fuse(model)
    with ThreadPoolExecutor(4) as pool:
        outputs = [each.features for each in pool.map(fused, inputs)]
    torch.testing.assert_close(outputs, [model(x).features for x in inputs])
    x = voxels()
    tensors = weakref.ref(x.features), weakref.ref(fused(x).features)
    del x
    assert [each() for each in tensors] == [None, None]


def test_a_result_keeps_its_attributes():
    def body(self, x):
        rows = self.conv(x).features
        rows.stride_of_grid = 2
        return rows

    assert vars(fuse(Block(body))(voxels())) == {"stride_of_grid": 2}


@pytest.mark.cpu
def test_a_compiled_graph_never_gets_a_deferred_tensor():
    def scale(rows):
        return rows.sin() * rows.ndim * rows.shape[1]

    def backend(graph, examples):
        assert {type(each) for each in examples} == {torch.Tensor}
        return graph

    compiled = torch.compile(scale, backend=backend)
    model = trained(Block(lambda self, x: compiled(self.norm(self.conv(x).features))))
    assert assert_same_results(model, voxels()) == [(NORM,)]


@pytest.mark.cpu
def test_a_compiled_module_stays_one_graph_and_the_others_fold():
    model = trained(SparseSequential(SparseSequential(SubMConv3d(4, 4, 3), nn.ReLU()), Block(with_shortcut)))
    fused, x = fuse(model), voxels()
    fused[1].compile(fullgraph=True, backend="eager")
    torch.testing.assert_close(fused(x), model(x))
    assert fused_steps(fused) == {"0.0": (RELU,)}


@pytest.mark.cpu
def test_errors_are_the_operators_and_end_the_folding():
    def interrupt(self, x):
        kept.append(self.conv(x).features)
        raise KeyboardInterrupt

    def bad_rules(self, x):
        return sparse.Rulebook(torch.tensor([[99]])).conv(x.features, torch.ones(4, 1, 4)).relu().sum()

    def address(self, x):
        return torch.utils.dlpack.to_dlpack(self.conv(x).features)

    kept = []
    for body, message in (
        (interrupt, None),
        (bad_rules, "below the number of input"),
        (address, "data pointer"),
    ):
        with pytest.raises((ValueError, RuntimeError) if message else KeyboardInterrupt, match=message):
            fuse(Block(body))(voxels())
        assert not torch.overrides.has_torch_function([torch.ones(1)])
    assert type(kept[0]) is torch.Tensor
    with pytest.raises(ValueError, match=r"fuse: model must be an nn\.Module"):
        fuse(basic)


@pytest.mark.cpu
def test_transforms_and_the_compiler_get_the_unfused_steps():
    model, x = trained(SparseSequential(SparseConv3d(4, 4, 3, 2), nn.BatchNorm1d(4), nn.ReLU())), voxels()
    fused = fuse(model)
    assert_identical(torch.compile(fused, fullgraph=True, backend="eager")(x).features, model(x).features)
    batch = torch.randn(2, *x.features.shape)
    assert_identical(
        *(
            torch.vmap(lambda rows, m=each: m(x.replace_feature(rows)).features)(batch)
            for each in (fused, model)
        )
    )
