"""Exports the sparse backbone of this name, and compares the graph with it. Start it under the drop-in."""

import sys
from collections import Counter

import numpy as np
import torch
from onnx_graphs import Session

import driveops

GRID = 2, 41, 32, 48  # the batch size, z, y and x


class Backbone(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        if name == "SparseEncoder":
            from mmdet3d.models.middle_encoders import SparseEncoder

            self.layers = SparseEncoder(4, list(GRID[1:]))
        else:
            from pcdet.models import backbones_3d

            grid = {"grid_size": np.array([48, 32, 40]), "voxel_size": [1] * 3, "point_cloud_range": [0] * 6}
            self.layers = backbones_3d.__all__[name]({}, 4, **grid)

    def forward(self, features, coords):
        if type(self.layers).__name__ == "SparseEncoder":
            return (self.layers(features, coords, GRID[0]),)
        batch = self.layers({"voxel_features": features, "voxel_coords": coords, "batch_size": GRID[0]})
        return batch["encoded_spconv_tensor"].dense(), batch.get("point_features", features * 2)


def voxels(count):
    cells = torch.randperm(int(np.prod(GRID)))[:count]
    return torch.randn(count, 4), torch.stack(torch.unravel_index(cells, GRID), dim=1).int()


torch.manual_seed(0)
torch.set_grad_enabled(False)
model, shapes = Backbone(sys.argv[1]), [{0: torch.export.Dim.DYNAMIC}] * 2
for norm in model.modules():
    norm.momentum = 1.0
model(*voxels(3000))  # gives the norms their statistics, without which the maps fade
graph = driveops.onnx.export(model.eval(), voxels(50), custom_nodes=True, dynamic_shapes=shapes).model_proto
for inputs in map(voxels, (1, 5000) if sys.argv[1] == "UNetV2" else (0, 1, 5000)):  # which needs a voxel
    expected = model(*inputs)
    torch.testing.assert_close(Session(graph)(*inputs), expected, rtol=1e-3, atol=1e-3)
assert expected[0].max() > 1
print(sorted(Counter(node.op_type for node in graph.graph.node).items()))
