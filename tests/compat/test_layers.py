"""mx_driving's general-purpose operators, quantization and focal loss, against their formulas."""

import itertools
import math

import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def assert_same_with_gradients(actual, expected, *inputs):
    assert_close(actual, expected)
    upstream = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(result, inputs, upstream) for result in (actual, expected)))


def test_hypot_broadcasts_across_ranks_and_does_not_overflow(mx):
    x, y = leaf(3, 1), leaf(2, 3, 4)
    assert_same_with_gradients(mx.hypot(x, y), (x * x + y * y).sqrt(), x, y)
    assert_close(mx.hypot(torch.tensor(3e30), torch.tensor(4e30)), torch.tensor(5e30))


def test_add_relu_leaves_its_inputs(mx):
    x, y = leaf(3, 5), leaf(3, 5)
    assert_same_with_gradients(mx.npu_add_relu(x, y), (x + y) * (x + y > 0), x, y)
    large = torch.ones(2_000_000)
    assert mx.npu_add_relu(large, large).min() == 2
    assert large.max() == 1


@pytest.mark.parametrize("options", [(), (-0.1, 3)])
def test_fused_bias_leaky_relu(mx, options):
    x, bias, (slope, scale) = leaf(3, 3, 3, 3), leaf(3), options or (0.2, math.sqrt(2))
    shifted = torch.stack([x[:, channel] + bias[channel] for channel in range(3)], dim=1)
    expected = scale * shifted.where(shifted > 0, slope * shifted)
    assert_same_with_gradients(mx.npu_fused_bias_leaky_relu(x, bias, *options), expected, x, bias)
    assert mx.npu_fused_bias_leaky_relu(x.half(), bias).dtype == torch.float16


def test_padding_never_wins_a_maximum(mx):
    x = -torch.rand(2, 3, 5, 8)
    pooled = mx.npu_max_pool2d(x, 3, 2, 1)
    assert pooled.shape == (2, 3, 3, 4)
    for i, j in itertools.product(range(3), range(4)):
        window = x[..., max(2 * i - 1, 0) : 2 * i + 2, max(2 * j - 1, 0) : 2 * j + 2]
        assert torch.equal(pooled[..., i, j], window.amax(dim=(2, 3)))


@pytest.mark.parametrize("columns", [1, 4])
def test_batch_matmul(mx, columns):
    left, right = leaf(2, 3, 1, 4, 4), leaf(2, 1, 5, 4, columns)
    expected = sum(left[..., :, k, None] * right[..., None, k, :] for k in range(4))
    assert_same_with_gradients(mx.npu_batch_matmul(left, right), expected, left, right)


def test_a_projection_is_not_narrowed(mx):
    matrix, point = torch.tensor([[300.0, -300.0]]), torch.tensor([[300.0], [299.0]])
    with torch.autocast("cpu"):
        assert_close(mx.npu_batch_matmul(matrix, point), torch.tensor([[300.0]]))
    assert_close(mx.npu_batch_matmul(matrix.half(), point.half()), torch.tensor([[300.0]]).half())


@pytest.mark.parametrize("rows", [[3, 0, 3], []])
def test_index_select(mx, rows):
    feature, index = leaf(4, 2), torch.tensor(rows, dtype=torch.int32)
    expected = (index[:, None] == torch.arange(4)).double() @ feature
    assert_same_with_gradients(mx.npu_index_select(feature, -2, index), expected, feature)


def test_unique(mx):
    values = torch.randint(9, (4, 6)) + 2**40
    assert mx.npu_unique(values).tolist() == sorted(set(values.flatten().tolist()))
    assert mx.npu_unique(torch.ones(1, 1)).shape == (1,)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32])
@pytest.mark.parametrize("shape", [(9, 8), (9,), (9, 2, 3), (0, 8)])
def test_graph_softmax(mx, dtype, shape):
    index = torch.tensor([7, 0, 1_400_000, 7, 2, 0, 7, 2, 2], dtype=dtype)[: shape[0]]
    src = leaf(*shape)
    logits, expected = src + 900 * (index == 7).view(shape[0], *[1] * (src.ndim - 1)), src * 0
    for node in set(index.tolist()):
        expected[index == node] = src[index == node].softmax(dim=0)
    assert_same_with_gradients(mx.graph_softmax(logits, index), expected, src)


def quantized(value, amax, bits, unsigned, narrow):
    highest = 2 ** (bits - 1 + unsigned) - 1
    return min(max(round(value * highest / amax), -highest - (not narrow)), highest) * amax / highest


@pytest.mark.parametrize("options", [(8, False, True), (3, False, False), (4, True, True), (32, True, False)])
def test_quantization(mx, options):
    x, amax = leaf(2, 3, 4), torch.tensor([0.3, 1.0, 2.5], dtype=torch.float64)
    by_axis = mx.npu_fake_tensor_quant_with_axis(x, amax, 1, *options)
    assert not by_axis.requires_grad
    for channel, bound in enumerate(amax):
        expected = x.detach()[:, channel].clone().apply_(lambda v, a=float(bound): quantized(v, a, *options))
        assert_close(by_axis[:, channel], expected)
        assert_close(mx.npu_fake_tensor_quant(x[:, channel], bound, *options), expected)
        weight = torch.nn.Parameter(x[:, channel].clone())
        assert mx.npu_fake_tensor_quant_inplace(weight, bound[None], *options) is weight
        assert_close(weight.detach(), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_quantization_of_halves_and_of_an_empty_range(mx, dtype):
    x = torch.tensor([0, 0.5, 1.5, 2.5, -2.5, -300], dtype=dtype)
    assert_close(mx.npu_fake_tensor_quant(x, x.new_tensor(127)), x.new_tensor([0, 0, 2, 2, -2, -127]))
    assert_close(mx.npu_fake_tensor_quant(x, x.new_tensor(0)), torch.zeros_like(x))


def focal_losses(logits, target, gamma, alpha, weight):
    losses = torch.zeros_like(logits)
    for n, c in itertools.product(*map(range, logits.shape)):
        p = logits[n, c].sigmoid()
        loss = (
            -alpha * (1 - p) ** gamma * p.log() if c == target[n] else (alpha - 1) * p**gamma * (1 - p).log()
        )
        losses[n, c] = loss if weight is None or target[n] == len(weight) else loss * weight[target[n]]
    return losses


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(
    "options", [(2.0, 0.25, None), (0.5, 0.6, torch.tensor([0.5, 2, 3])), (0, 0.1, None)]
)
def test_focal_loss(mx, options, reduction):
    logits, target = leaf(5, 3), torch.tensor([2, 3, 0, 1, 3])
    losses = focal_losses(logits, target, *options)
    expected = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / 5}[reduction]
    assert_same_with_gradients(mx.sigmoid_focal_loss(logits, target, *options, reduction), expected, logits)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("gamma", [0.5, 2])
def test_focal_loss_does_not_saturate(mx, dtype, gamma):
    logits = torch.tensor(
        [[-200, 20, -200], [math.inf, math.inf, -math.inf]], dtype=dtype, requires_grad=True
    )
    losses = mx.sigmoid_focal_loss(logits, torch.tensor([0, 0]), gamma, reduction="none")
    losses.sum().backward()
    assert_close(losses, logits.new_tensor([[50, 15, 0], [0, math.inf, 0]]))
    assert_close(logits.grad, logits.new_tensor([[-0.25, 0.75, 0], [0, 0.75, 0]]))


def test_focal_loss_refuses_a_target_past_the_background(mx):
    logits, target = leaf(3, 4), torch.tensor([4, 5, -1])
    with pytest.raises(ValueError, match="target must be at most the number of classes"):
        mx.sigmoid_focal_loss(logits, target)
    with pytest.raises(ValueError, match="target must be at most the number of classes"):
        torch.vmap(mx.sigmoid_focal_loss)(logits[:, None], target[:, None])
    compiled = torch.compile(mx.sigmoid_focal_loss, fullgraph=True, backend="eager")
    assert compiled(logits, target, reduction="none").isnan().all(dim=1).tolist() == [False, True, False]


def test_deform_conv2d_adds_a_bias_that_is_a_tensor(mx):
    x, weight, bias = leaf(1, 2, 4, 5), leaf(3, 2, 3, 3), leaf(3)
    actual = mx.deform_conv2d(x, x.new_zeros(1, 18, 2, 3), weight, bias=bias)
    assert_same_with_gradients(actual, torch.conv2d(x, weight, bias), x, weight, bias)


def test_focal_loss_has_defaults_and_takes_no_rows(mx):
    logits, target = leaf(4, 1), torch.tensor([0, 1, 1, 0])
    assert_close(mx.sigmoid_focal_loss(logits, target), focal_losses(logits, target, 2, 0.25, None).mean())
    assert gradcheck(lambda x: mx.sigmoid_focal_loss(x, target), logits)
    assert mx.sigmoid_focal_loss(logits[:0], target[:0]) == 0


@pytest.mark.parametrize("weight", [None, torch.tensor([0.5, 2, 3])])
def test_the_focal_kernels_overwrite_their_buffers(mx, weight):
    logits, target = leaf(4, 3), torch.tensor([2, 3, 0, 1])
    output, gradient = torch.full((2, 4, 3), math.nan, dtype=torch.float64)
    given = torch.empty(0) if weight is None else weight
    mx._C.sigmoid_focal_loss(logits, target, given, output, 1.5, 0.4)
    mx._C.sigmoid_focal_loss_backward(logits, target, given, gradient, 1.5, 0.4)
    expected = focal_losses(logits, target, 1.5, 0.4, weight)
    assert not output.requires_grad
    assert_close((output, gradient), (expected, *torch.autograd.grad(expected.sum(), logits)))


def test_the_differentiable_ones_compile_to_one_graph(mx):
    def model(x, index):
        x = mx.npu_add_relu(mx.npu_fused_bias_leaky_relu(x, x[0]), mx.graph_softmax(x, index))
        return mx.sigmoid_focal_loss(x, index)

    x, index = leaf(4, 3), torch.tensor([3, 0, 3, 1])
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_same_with_gradients(compiled(x, index), model(x, index), x)


X, ONE, CLASSES = torch.zeros(2, 3), torch.ones(1), torch.tensor([0, 1])


@pytest.mark.parametrize(
    ("name", "arguments", "culprit"),
    [
        ("npu_fused_bias_leaky_relu", (X, ONE), "bias"),
        ("npu_fused_bias_leaky_relu", (ONE, ONE), "x"),
        ("graph_softmax", (X, ONE), "index"),
        ("graph_softmax", (ONE[0], ONE), "src"),
        ("graph_softmax", (X.long(), CLASSES), "src"),
        ("npu_fake_tensor_quant", (X, X[0]), "amax"),
        ("npu_fake_tensor_quant", (X, ONE, 1), "num_bits"),
        ("npu_fake_tensor_quant_with_axis", (X, ONE, 1), "amax"),
        ("npu_fake_tensor_quant_with_axis", (X, ONE, 2), "axis"),
        ("sigmoid_focal_loss", (X, CLASSES[:1]), "target"),
        ("sigmoid_focal_loss", (X, CLASSES.float()), "target"),
        ("sigmoid_focal_loss", (X, CLASSES, 2, 0.25, ONE), "weight"),
        ("sigmoid_focal_loss", (X, CLASSES, 2, 0.25, None, "max"), "reduction"),
    ],
)
def test_errors_name_the_argument(mx, name, arguments, culprit):
    with pytest.raises(ValueError, match=f"{name}: {culprit} must be"):
        getattr(mx, name)(*arguments)
