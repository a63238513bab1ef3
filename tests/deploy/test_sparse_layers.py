"""Sparse layers in ONNX Runtime give torch's results on any number of sites, and share their rules."""

import math
from collections import Counter
from functools import cache

import pytest
import torch
from onnx_graphs import Calling, Session
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from torch import nn

import driveops
from driveops import sparse
from driveops.compat._mx_driving import sparse as mx
from driveops.compat._spconv.modules import AddTableMisaligned
from driveops_testing.workloads.stand_in import spconv_stand_in

spconv = spconv_stand_in()
GRID, CHANNELS = (2, 7, 8, 9), 3  # the batch size, and the sides
COUNTS = 0, 1, 2, 150


def sites(count):
    generator = torch.Generator().manual_seed(count)
    cells = torch.randperm(math.prod(GRID), generator=generator)[:count]
    indices = torch.stack(torch.unravel_index(cells, GRID), dim=1).int()
    return torch.randn(count, CHANNELS, generator=generator), indices


def norm():
    layer = nn.BatchNorm1d(CHANNELS)
    nn.init.normal_(layer.running_mean), nn.init.normal_(layer.bias)
    return layer


class UNet(nn.Module):
    """In the layers that all three libraries have. Only the inverse layer's pair has a key."""

    def __init__(self, library, **capacity):
        super().__init__()
        self.tensor, self.norm = library.SparseConvTensor, norm()
        self.first, self.branch, self.inner, self.last = (
            library.SubMConv3d(CHANNELS, CHANNELS, 3) for _ in range(4)
        )
        self.down = library.SparseConv3d(CHANNELS, CHANNELS, 3, 2, 1, indice_key="down", **capacity)
        self.up = library.SparseInverseConv3d(CHANNELS, CHANNELS, 3, indice_key="down")

    def forward(self, features, indices):
        input = self.tensor(features, indices, GRID[1:], GRID[0])
        low = self.inner(self.down(self.first(input)))
        low = low.replace_feature(self.norm(low.features).relu())  # as residual blocks call it
        return (self.last(self.up(low)) + self.branch(input)).dense(), low.dense(channels_first=False)


class Others(nn.Module):
    """The layers that make sites, and the sum of tensors on different ones."""

    def __init__(self, library, **capacity):
        super().__init__()
        self.tensor, self.add = library.SparseConvTensor, AddTableMisaligned() if library is spconv else None
        self.pools = nn.ModuleList(
            [library.SparseMaxPool3d(2, **capacity), library.SparseAvgPool3d(2, **capacity)]
        )
        self.spread = library.SparseSequential(
            library.SparseConvTranspose3d(CHANNELS, CHANNELS, 2, 1, 0, **capacity),
            norm(),
            library.SparseConv3d(CHANNELS, CHANNELS, 2, **capacity),
            library.SubMConv3d(CHANNELS, CHANNELS, 3, dilation=2),
            library.SubMConv3d(CHANNELS, CHANNELS, 1),
        )
        self.global_pools = nn.ModuleList([library.SparseGlobalMaxPool(), library.SparseGlobalAvgPool()])

    def forward(self, features, indices):
        input = self.tensor(features, indices, GRID[1:], GRID[0])
        spread = self.spread(input)
        total = self.add([input, spread]) if self.add else input + spread
        maxima, means = (pool(input) for pool in self.pools)
        pooled = [pool(input) for pool in self.global_pools]
        return total.features, total.indices, (maxima + means).dense(), spread.has_overflowed(), *pooled


MODELS = {
    "unet": lambda: UNet(sparse),
    "unet with a capacity": lambda: UNet(sparse, capacity=155),
    "spconv's unet": lambda: UNet(spconv),
    "mx_driving's unet": lambda: UNet(mx),
    "others": lambda: Others(sparse),
    "others with capacities": lambda: Others(sparse, capacity=1100),
    "spconv's others": lambda: Others(spconv),
}


@cache
def exported(name):
    torch.manual_seed(0)
    model, rows = MODELS[name]().eval(), {0: torch.export.Dim("sites")}
    graph = driveops.onnx.export(model, sites(40), custom_nodes=True, dynamic_shapes=(rows, rows)).model_proto
    return model, graph, Session(graph)


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("unet", "others") else pytest.param(name, marks=pytest.mark.exports)
        for name in MODELS
    ],
)
def test_the_results_are_torchs_and_the_rules_are_shared(name):
    model, graph, session = exported(name)
    for count in COUNTS:
        torch.testing.assert_close(session(*sites(count)), model(*sites(count)))
    nodes = Counter(node.op_type for node in graph.graph.node)
    counts = [nodes[f"{kind}_rules"] for kind in ("submanifold", "strided", "inverse", "transposed")]
    # Of a U-Net's submanifolds, one is for each level. With the third, `dense` checks the caller's sites.
    assert counts == ([3, 1, 1, 0] if "unet" in name else [1 if "spconv" in name else 2, 2, 0, 1])


@pytest.mark.parametrize("name", ["unet", "others"])
@pytest.mark.parametrize("site", [[0, 0, 0, GRID[3]], [GRID[0], 0, 0, 0], [-1, 0, 0, 0], "repeated"], ids=str)
def test_a_bad_site_raises(name, site):
    features, indices = sites(9)
    indices[4] = indices[0] if site == "repeated" else torch.tensor(site)
    with pytest.raises(InvalidArgument, match=r"(coords|indices) must"):
        exported(name)[2](features, indices)


@pytest.mark.exports
def test_a_capacity_that_is_too_small_says_so():
    with pytest.raises(InvalidArgument, match="capacity"):
        exported("unet with a capacity")[2](*sites(900))


def test_no_rows_have_none_that_is_true():
    def run(rows):
        return rows.any(), rows.any(0), rows.any(1, keepdim=True), rows.any((0, 1)), rows.all()

    graph = driveops.onnx.export(Calling(run).eval(), (torch.ones(3, 2),), dynamic_shapes=(({0: "rows"},),))
    for rows in torch.ones(0, 2), torch.tensor([[0, 0], [0, -0.5]]):
        torch.testing.assert_close(Session(graph.model_proto)(rows), run(rows))
