import pytest
import torch

from driveops import scatter_pillars, voxelize

pytestmark = pytest.mark.usefixtures("variant")


@pytest.mark.parametrize("padded", [False, True])
def test_the_canvas_of_a_voxelizers_counts_is_the_histogram_of_the_points(padded):
    points = torch.randint(0, 40, (2, 30, 3)) / torch.tensor([5, 8, 40])
    _, coords, counts = voxelize(points, (1, 1, 1), (0, 0, 0, 8, 5, 1), 30, max_voxels=40, padded=padded)
    features = counts.float().where(coords[:, 0] >= 0, torch.nan)[:, None]
    histogram = torch.zeros(2, 1, 5, 8)
    for cloud, rows in enumerate(points.long().tolist()):
        for x, y, _ in rows:
            histogram[cloud, 0, y, x] += 1
    assert torch.equal(scatter_pillars(features, coords, (2, 5, 8)), histogram)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_every_bit_is_copied_in_both_passes(channels_last, dtype):
    bits = torch.randint(256, (35, 40), dtype=torch.uint8)  # with NaNs and subnormals among them
    bits[0] = 255
    features = bits.view(dtype).requires_grad_()
    coords = torch.cartesian_prod(*map(torch.arange, (1, 1, 5, 7)))
    canvas = scatter_pillars(features, coords, (1, 5, 7), channels_last=channels_last)
    (gradient,) = torch.autograd.grad(canvas, features, canvas.detach())
    for copy in canvas.detach()[0].flatten(1).T.contiguous(), gradient:
        assert torch.equal(copy.view(torch.uint8), bits)
