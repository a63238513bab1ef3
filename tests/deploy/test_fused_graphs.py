"""An exported graph has the batch norms, sums and ReLUs of sparse layers in their convolutions' nodes."""

from collections import Counter

import pytest
import torch
from onnx_graphs import Session
from torch import nn

import driveops
from driveops import sparse
from driveops_testing.families.sparse import draw_sites

GRID = 2, 5, 6, 7


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = sparse.SparseSequential(sparse.SparseConv3d(3, 3, 3, 2, 1), nn.BatchNorm1d(3), nn.ReLU())
        self.convs = nn.ModuleList(sparse.SubMConv3d(3, 3, 3, bias=index % 2) for index in range(4))
        self.norm = nn.BatchNorm1d(3, eps=0.1)
        for tensor in filter(torch.is_floating_point, self.state_dict().values()):
            tensor.uniform_(*((0.3, 1.5) if tensor.ndim == 1 else (-0.2, 0.2)))

    def forward(self, features, indices):
        x = self.down(sparse.SparseConvTensor(features, indices, GRID[1:], GRID[0]))
        block = self.norm(self.convs[0](x).features + self.norm.bias) + self.norm(self.convs[1](x).features)
        used_twice = self.norm(self.convs[2](x).features)
        broadcast = self.convs[3](x).features + x.features.sum(dim=0, keepdim=True)
        return block.relu(), used_twice, used_twice.relu(), self.norm(broadcast)


def voxels(count, dtype):
    return torch.randn(count, 3, dtype=dtype), draw_sites(count, *GRID).int()


@pytest.mark.parametrize(
    ("prepare", "dtype"), [(sparse.fuse, torch.float32), (nn.Module.eval, torch.float16)]
)
def test_what_fits_is_folded_and_the_rest_stays(prepare, dtype):
    model, rows = Encoder().eval().to(dtype), {0: torch.export.Dim.DYNAMIC}
    program = driveops.onnx.export(
        prepare(model), voxels(40, dtype), custom_nodes=True, dynamic_shapes=(rows, rows)
    )
    kinds = Counter(node.op_type for node in program.model.graph)
    assert [kinds[name] for name in ("sparse_conv", "BatchNormalization", "Add", "Relu")] == [5, 1, 1, 1]
    session = Session(program.model_proto)
    tolerance = 20 * torch.finfo(dtype).eps
    for count in 0, 1, 90:
        inputs = voxels(count, dtype)
        torch.testing.assert_close(session(*inputs), model(*inputs), rtol=tolerance, atol=tolerance)
