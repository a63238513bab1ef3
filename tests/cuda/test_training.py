"""Two small models train under autocast on the kernels under test, and in float32 on the CPU's references.

The references stand for the CPU because `--kernels` also takes over the operators' calls on CPU tensors.
"""

import contextlib
import copy
import functools

import pretend_gpu
import pytest
import torch
from backends import observed_launches
from torch import nn
from torch.nn import functional as F

import driveops
from driveops import reference, sparse

pytestmark = pytest.mark.filterwarnings(r"ignore:(?s).*Hollow GPU")

STEPS = 6
LOSS_SCALE = 2.0**10  # low enough that no step overflows, and so none is skipped


class Encoder(nn.Module):
    """A stage of SECOND, and a regression from above. SiLU has no kink for a rounding to cross."""

    learning_rate = 0.1
    grid = [4, 12, 12], 2  # spatial shape and batch size
    halved_grid = [2, 6, 6], 2

    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(
            [
                sparse.SubMConv3d(4, 16, 3, bias=False),
                sparse.SparseConv3d(16, 32, 3, stride=2, padding=1, bias=False),
                sparse.SubMConv3d(32, 32, 3, bias=False),
            ]
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(each.out_channels) for each in self.convolutions)
        self.head = nn.Linear(64, 4)

    @staticmethod
    def batch():
        coords = (torch.rand(2, 4, 12, 12) < 0.1).nonzero().int()
        return torch.randn(len(coords), 4), coords, torch.randn(2, 6, 6, 4)

    def forward(self, features, coords):
        voxels = sparse.SparseConvTensor(features, coords, *self.grid)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            voxels = convolution(voxels)
            voxels = voxels.replace_feature(F.silu(norm(voxels.features)))
        grid = voxels.dense()  # [B, C, D, H, W]
        return self.head(grid.flatten(1, 2).movedim(1, -1)), grid.dtype

    def on_references(self, features, coords):
        halved, strided = reference.strided_rules(coords, *self.grid, 3, 2, 1)
        first = reference.submanifold_rules(coords, *self.grid, 3)
        last = reference.submanifold_rules(halved, *self.halved_grid, 3)
        for convolution, norm, rules in zip(
            self.convolutions, self.norms, (first, strided, last), strict=True
        ):
            features = F.silu(norm(reference.sparse_conv(features, rules, convolution.weight.flatten(1, 3))))
        grid = features.new_zeros(2, *self.halved_grid[0], 32).index_put(tuple(halved.T.long()), features)
        return self.head(grid.permute(0, 2, 3, 4, 1).flatten(3)), grid.dtype


class AggregationHead(nn.Module):
    """A layer of Sparse4D: 24 queries of 4 points, in 2 cameras, with 2 levels and 4 groups."""

    learning_rate = 0.2

    def __init__(self):
        super().__init__()
        self.backbone = nn.Linear(8, 32)
        self.queries = nn.Parameter(torch.randn(2, 24, 16))
        self.offsets = nn.Linear(16, 4 * 2 * 2)
        self.weights = nn.Linear(16, 4 * 2 * 2 * 4)
        self.head = nn.Linear(32, 4)

    @staticmethod
    def batch():
        """Some anchors lie outside a camera's image, but no point near its edge, where the result jumps."""
        anchors = 0.3 + 0.4 * torch.rand(2, 24, 1, 2, 2) + (torch.rand(2, 24, 1, 2, 1) < 0.2)
        images = 3 * torch.randn(2, 2, 6, 10, 8)
        return images, images[:, :, ::2, ::2].clone(), anchors, torch.randn(2, 24, 4)

    def forward(self, fine, coarse, anchors, aggregate=driveops.deformable_aggregation):
        packed = driveops.pack_feature_maps([self.backbone(level).movedim(-1, 2) for level in (fine, coarse)])
        locations = anchors + 0.1 * self.offsets(self.queries).tanh().view(2, 24, 4, 2, 2)
        weights = self.weights(self.queries).view(2, 24, -1, 4).softmax(dim=2).view(2, 24, 4, 2, 2, 4)
        gathered = aggregate(*packed, locations, weights)
        return self.head(gathered), gathered.dtype

    def on_references(self, *inputs):
        return self(*inputs, aggregate=reference.deformable_aggregation)


def train(model, predict, batch, device, dtype):
    """Each step's loss, and how each parameter moved. Unlike Adam, SGD shows a gradient's scale."""
    model.to(device)
    *inputs, target = (tensor.to(device) for tensor in batch)
    start = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    optimizer = torch.optim.SGD(model.parameters(), model.learning_rate, momentum=0.5)
    scaler = torch.amp.GradScaler(device.type, LOSS_SCALE, enabled=dtype == torch.float16)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        with contextlib.nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype):
            prediction, dtype_of_operator = predict(*inputs)
            loss = F.mse_loss(prediction.float(), target)
        assert (dtype_of_operator, loss.device.type) == (dtype, device.type)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert scaler.get_scale() == (LOSS_SCALE if dtype == torch.float16 else 1)
    return losses, {
        name: (parameter.detach() - start[name]).cpu() for name, parameter in model.named_parameters()
    }


@functools.cache
def trained_on_references(model_type):
    """The model before its training, its batch, and what `train` gives."""
    model, batch = model_type(), model_type.batch()
    trained = copy.deepcopy(model)
    return model, batch, train(trained, trained.on_references, batch, torch.device("cpu"), torch.float32)


@pytest.fixture
def backend(pytestconfig, device):
    """The device to train on, and a context that lists its launches, unless it is a true GPU."""
    kernels = pytestconfig.getoption("kernels")
    if kernels == "cpu":
        return pretend_gpu.GPU, pretend_gpu.in_place()
    return device, contextlib.nullcontext() if kernels == "cuda" else observed_launches()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["float16", "bfloat16"])
@pytest.mark.parametrize("model_type", [Encoder, AggregationHead])
def test_training_under_autocast_has_the_cpus_losses(model_type, dtype, backend):
    untrained, batch, (expected_losses, expected_moves) = trained_on_references(model_type)
    model, (device, watch) = copy.deepcopy(untrained), backend
    with watch as launches:
        losses, moves = train(model, model, batch, device, dtype)
    assert launches is None or len(launches) >= 2 * STEPS

    # A loss is a mean over results that a few roundings of eps / 2 each have touched, of either sign.
    eps = torch.finfo(dtype).eps
    assert losses == pytest.approx(expected_losses, rel=2 * eps)
    assert losses[-1] < 0.9 * losses[0]
    # Rounding takes a share of about eps of the samples across a pixel's border, where their gradient
    # changes by its whole size. In a norm that makes the root of eps.
    for name, expected in expected_moves.items():
        assert (moves[name] - expected).norm() <= 3 * eps**0.5 * expected.norm(), name
