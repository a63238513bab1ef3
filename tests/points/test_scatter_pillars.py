import pytest
import torch
from harness import evaluate

from driveops import reference, scatter_pillars, voxelize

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


@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(
    ("channels_last", "channels", "height"), [(False, 71, 151), (True, 71, 151), (True, 32, 331)]
)
def test_a_canvas_that_is_streamed_past_the_cache(request, channels_last, channels, height):
    """Of over 16 MiB, with planes and rows that end within cache lines, or short rows of whole lines."""
    torch.manual_seed(len(request.node.name))  # reused memory must not hold the right results already
    grid_size = 2, height, 199
    for threads in 1, 3:
        torch.set_num_threads(threads)
        coords = torch.stack([torch.randint(-1, size, (9000,)) for size in (2, 1, height, 199)], dim=1)
        coords[1000:1050] = coords[1000].clamp(min=0)  # a run in one cell, across two chunks
        arguments = {"features": torch.randn(9000, channels), "coords": coords, "grid_size": grid_size}
        ours, theirs = (
            evaluate(
                function, arguments | {"channels_last": channels_last}, ["features"], torch.Tensor.detach
            )
            for function in (scatter_pillars, reference.scatter_pillars)
        )
        assert all(torch.equal(ours[name], theirs[name]) for name in ours)
