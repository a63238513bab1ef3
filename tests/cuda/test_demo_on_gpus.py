"""The demo's way to a GPU, with true CUDA tensors. It needs no kernel of torch's, so hollow GPUs will do."""

import pytest
import torch

from driveops.cli.demo.check import Checker
from driveops.cli.devices import choose_device

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings(r"ignore:(?s).*Hollow GPU")]


def test_the_first_gpu_is_chosen():
    assert choose_device(None) == (torch.device("cuda", 0), "")


def test_an_operator_is_checked_on_the_last_gpu():
    checker = Checker(torch.device("cuda", torch.cuda.device_count() - 1))
    volume, grid = torch.rand(1, 2, 3, 4, 4).movedim(-1, 1), torch.rand(1, 2, 3, 3, 3) * 2 - 1
    output = checker.call("grid_sample_3d", {"input": volume.requires_grad_(), "grid": grid.requires_grad_()})
    assert output.is_cpu
    assert checker.checks["grid_sample_3d"].gradient_error is not None
    assert checker.checks["grid_sample_3d"].passed
