"""The binding with CUDA tensors. It needs no kernel of torch's, so it also runs on the hollow GPUs."""

from unittest import mock

import pytest
import torch
from backends import observed_launches
from harness import assert_matches_reference, evaluate
from ops import differentiable_operators, every_operator, operators_with_several_tensors
from torch.autograd import forward_ad

import driveops
from driveops import sparse
from driveops.cli.main import main
from driveops.sparse import _rulebook
from driveops_testing.arguments import map_tensors, tensor_names
from driveops_testing.families.sparse import draw_sites

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings(r"ignore:(?s).*Hollow GPU")]


def moved(arguments, device):
    return map_tensors(arguments, lambda tensor: tensor.to(device))


@every_operator
def test_each_gpu_whichever_is_current(op):
    for index in range(torch.cuda.device_count()):

        def there(index=index, **arguments):
            output = op(**moved(arguments, index))
            assert output.device == torch.device("cuda", index)
            return output.cpu()

        assert_matches_reference(op, op.arguments(), there)
        assert torch.cuda.current_device() == 0


@operators_with_several_tensors
def test_tensors_on_two_devices_are_an_error(op):
    arguments = op.arguments()
    for other in "cpu", *range(1, torch.cuda.device_count()):
        for name in tensor_names(arguments):
            with pytest.raises(ValueError, match=rf"^{op.name}: tensors must be on one device, got .*cuda:0"):
                op(**moved(arguments, 0) | {name: arguments[name].to(other)})


@differentiable_operators
def test_forward_mode_raises(op):
    arguments, main_input = moved(op.arguments(), 0), op.variables[0]
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        op(**arguments | {main_input: forward_ad.make_dual(arguments[main_input], arguments[main_input])})


def test_a_sparse_layer_keeps_its_rules_for_its_own_stream():
    layer, features = sparse.SubMConv3d(4, 4, 3).requires_grad_(False), torch.randn(150, 4)
    coords = draw_sites(150, 1, 6, 7, 8)
    rules = driveops.reference.submanifold_rules(coords, (6, 7, 8), 1, 3)
    expected = driveops.reference.sparse_conv(features, rules, layer.weight.flatten(1, 3), layer.bias)
    layer, input = layer.cuda(), sparse.SparseConvTensor(features.cuda(), coords.cuda(), (6, 7, 8), 1)
    with mock.patch.object(_rulebook, "group_rules", wraps=_rulebook.group_rules) as builds:
        for stream, count in (None, 1), (None, 1), (torch.cuda.Stream(), 2):
            with torch.cuda.stream(stream):
                torch.testing.assert_close(layer(input).features.cpu(), expected)
            assert builds.call_count == count


def test_check_covers_each_gpu(capsys):
    assert main(["check", "--device", "cuda"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.endswith(" ok")]
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    assert sorted(row[:2] for row in rows) == [
        [name, gpu] for name in driveops.reference.__all__ for gpu in gpus
    ]


@every_operator
@pytest.mark.hollow
@pytest.mark.usefixtures("variant")
def test_every_launch_has_the_tensors_gpu_and_its_current_stream(op):
    arguments, side = moved(op.arguments(), 1), torch.cuda.Stream(1)
    # Entering a stream also makes its GPU the current one.
    with torch.cuda.stream(side), torch.cuda.device(0):
        with observed_launches(lambda stream: (torch.cuda.current_device(), stream)) as launches:
            evaluate(op, arguments, op.variables)
        assert torch.cuda.current_device() == 0
    assert set(launches) == {(1, side.cuda_stream)}
