"""An export of a function that a fork has changed."""

from types import SimpleNamespace

import pytest
import torch

from driveops.compat._speedup import Speedup
from driveops.compat._speedups.record import ECOSYSTEM


def fork(body):
    class VoxelNet(torch.nn.Module):
        extract_feat = body

        def forward(self, points):
            return self.extract_feat(points)

    [patch] = [each for each in ECOSYSTEM.patches if each.replaces == "VoxelNet.extract_feat"]
    assert Speedup(patch, SimpleNamespace(VoxelNet=VoxelNet)).status.startswith("Leaves")
    return VoxelNet()


def test_one_that_can_be_traced_is_in_the_graph():
    program = torch.export.export(fork(lambda _, points: points + 1), (torch.ones(2),))
    assert program.module()(torch.tensor([3.0, 5])).tolist() == [4, 6]


def test_one_that_reads_its_data_fails_with_the_reason():
    model = fork(lambda _, points: points if points.any() else -points)
    assert model(torch.ones(2)).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match=r"extract_feat` failed to export.* not a version that the tests"):
        torch.export.export(model, (torch.ones(2),))
