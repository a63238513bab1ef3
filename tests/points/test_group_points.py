import math

import pytest
import torch
from harness import assert_matches_reference, evaluate

from driveops import group_points, interpolate_points
from driveops_testing.arguments import map_tensors
from driveops_testing.operators.group_points import OP as GROUP
from driveops_testing.operators.interpolate_points import OP as INTERPOLATE

pytestmark = pytest.mark.usefixtures("variant")

both_operators = pytest.mark.parametrize("op", [GROUP, INTERPOLATE], ids=lambda op: op.full_name)
bad_indices = pytest.mark.parametrize("index", [-2, 17, 2**32])


@both_operators
def test_a_single_cloud(op):
    assert_matches_reference(op, map_tensors(op.arguments(), lambda tensor: tensor[1]))


def test_one_index_for_each_query():
    arguments = GROUP.arguments()
    arguments["indices"] = arguments["indices"][..., 0]
    assert_matches_reference(GROUP, arguments)
    assert_matches_reference(GROUP, map_tensors(arguments, lambda tensor: tensor[1]))


def test_a_copy_keeps_the_sign_of_zero():
    assert group_points(torch.tensor([[-0.0]]), torch.tensor([0, -1])).signbit().tolist() == [[True], [False]]


def test_a_missing_neighbour_adds_nothing_whatever_its_weight():
    features = torch.tensor([[2.0], [math.nan]], requires_grad=True)
    weights = torch.tensor([[3, math.inf]], requires_grad=True)
    output = interpolate_points(features, torch.tensor([[0, -1]]), weights)
    output.backward()
    assert (output.item(), features.grad.tolist(), weights.grad.tolist()) == (6, [[3], [0]], [[2, 0]])


def test_a_point_that_is_grouped_many_times_gets_all_its_gradient():
    features = torch.ones(1, 1, dtype=torch.bfloat16, requires_grad=True)
    group_points(features, torch.zeros(32, 32, dtype=torch.int32)).sum().backward()
    assert features.grad.item() == 1024


@both_operators
@bad_indices
@pytest.mark.cpu
def test_a_bad_index_raises(op, index):
    arguments = op.arguments()
    arguments["indices"][0, 4, 1] = index
    with pytest.raises(ValueError, match=f"^{op.name}: indices must be from -1 to 16, got {index}$"):
        op(**arguments)


@both_operators
@bad_indices
@pytest.mark.cuda
def test_a_bad_index_gives_nan_on_cuda(op, index):
    arguments = op.arguments(torch.float64)
    arguments["indices"][0, 4, 1] = -1
    expected = evaluate(op.reference, arguments, op.variables)
    expected["output"][(0, 4, 1) if op is GROUP else (0, 4)] = torch.nan
    arguments["indices"][0, 4, 1] = index
    torch.testing.assert_close(evaluate(op, arguments, op.variables), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": torch.zeros(1, 9, 3).long()}, r"indices must be \[B=2, M, K\], got \[1, 9, 3\]"),
        ({"weights": torch.zeros(2, 9, 2)}, r"weights must be \[B=2, M=9, K=3\], got \[2, 9, 2\]"),
        (
            {"features": torch.zeros(1, 1, 1).expand(2, 2**30, 1)},
            r"features must be of under 2\^31 - 1 points",
        ),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=f"^interpolate_points: {message}"):
        interpolate_points(**INTERPOLATE.arguments() | change)


@both_operators
@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_streamed_result_equals_its_parts(op, dtype):
    """It passes 32 MiB, in rows of whole cache lines."""
    part = op.arguments(dtype, batch=1, queries=64, channels=256)
    assert_matches_reference(op, part)
    expected = op(**part)
    copies = 2**25 // expected.nbytes + 1
    whole = op(**part | {name: part[name].repeat(1, copies, 1) for name in part.keys() - {"features"}})
    assert torch.equal(whole.view(copies, -1), expected.view(1, -1).expand(copies, -1))
