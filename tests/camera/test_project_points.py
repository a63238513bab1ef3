import math
from unittest import mock

import pytest
import torch
from camera_rigs import HEIGHT, WIDTH, fractions_of, pixels_of, rig
from mistaken_matrices import MISTAKES, with_baseline
from torch.testing import assert_close

import driveops
from driveops import project_points

pytestmark = pytest.mark.cpu

PINHOLE = torch.tensor([[[[4.0, 0, 3.5], [0, 4, 1.5], [0, 0, 1]]]]), torch.eye(4)[None, None]


@pytest.mark.parametrize("columns", ["3x3", "3x4", "4x4"])
@pytest.mark.parametrize("absent", [(), ("image_augmentation",), ("bev_augmentation",)])
def test_values_and_gradients(columns, absent):
    cameras, points = rig() | dict.fromkeys(absent), 6 * torch.randn(2, 20, 5, 3).double()
    if columns != "3x3":
        cameras["intrinsics"] = with_baseline(cameras["intrinsics"])[..., : int(columns[0]), :]
    leaves = [each.requires_grad_() for each in (points, *cameras.values()) if torch.is_tensor(each)]
    locations, depth, visible = project_points(points, **cameras)
    fractions, in_front, in_image = fractions_of(points, **cameras)
    assert 0 < in_image.sum() < in_front.sum() < in_front.numel()
    assert torch.equal(visible, in_image)
    assert all(each.is_contiguous() for each in (locations, depth, visible))
    assert (depth[~in_front] <= 1e-5).all()
    ours = locations, depth[in_front]
    theirs = fractions.where(in_front[..., None], -1e4), pixels_of(points, **cameras)[0][..., 2][in_front]
    assert_close(ours, theirs)
    upstream = [torch.randn_like(each) for each in ours]
    gradients = [torch.autograd.grad(results, leaves, upstream) for results in (ours, theirs)]
    assert_close(gradients[0][0], gradients[1][0])
    for actual, expected in zip(gradients[0][1:], gradients[1][1:], strict=True):  # the last rows are fixed
        assert_close(actual[..., :3, :], expected[..., :3, :])


def test_it_undoes_the_frustum_of_lift_splat():
    cameras, bins = rig(1), torch.tensor([3.0, 5.5])
    grid = {"point_range": (-10, -10, -10, 10, 10, 10), "grid_size": (1000, 1000, 1000)}
    cells = driveops.frustum_cells(bins, **cameras, **grid, featmap_size=(HEIGHT, WIDTH)).long()
    centers = torch.stack([cells % 1000, cells // 1000 % 1000, cells // 10**6], dim=-1) * 0.02 - 9.99
    assert (cells >= 0).all()
    locations, depth, visible = project_points(centers, **cameras)
    rows, columns = torch.meshgrid(torch.arange(HEIGHT), torch.arange(WIDTH), indexing="ij")
    for camera in range(3):
        own = 0, camera, ..., camera
        pixels = locations[0, camera, ..., camera, :] * torch.tensor([WIDTH, HEIGHT]) - 0.5
        assert (pixels - torch.stack([columns, rows], dim=2)).abs().max() < 0.25
        assert (depth[own] - bins[:, None, None]).abs().max() < 0.02
        assert visible[own].all()


def test_points_behind_and_on_the_plane_are_outside_and_have_no_gradient():
    """Mirrored, or divided by a clamped depth, each would land in the image."""
    points = torch.tensor([[[0, 0, 0], [0, 0, -0.0], [0, 0, 1e-6], [0, 0, -5], [4.375, 1.875, -5]]])
    locations, depth, visible = project_points(points.requires_grad_(), *PINHOLE, image_size=(4, 8))
    assert (locations == -1e4).all()
    assert not visible.any()
    assert torch.equal(depth[..., 0], points[..., 2])
    assert not torch.autograd.grad(locations.sum(), points)[0].any()


def test_a_nan_point_spoils_only_itself():
    points = torch.tensor([[[0, 0, math.nan], [math.nan, 0, 2], [0, 0, 2]]])
    locations, _, visible = project_points(points, *PINHOLE, image_size=(4, 8))
    assert visible.flatten().tolist() == [False, False, True]
    assert locations[0, :2].isnan().all()
    assert locations[0, 2].tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_nothing_is_narrowed(dtype):
    cameras, points = rig(dtype=torch.float32), (20 * torch.randn(2, 200, 3)).to(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        locations, depth, visible = project_points(points, **cameras)
    assert locations.dtype == depth.dtype == torch.float32
    assert_close(locations[visible], fractions_of(points, **cameras)[0][visible].float(), rtol=0, atol=2e-6)


def test_lidar2img_serves_as_the_intrinsics():
    cameras, points = rig(), 6 * torch.randn(2, 50, 3).double()
    lidar2img = cameras["intrinsics"] @ cameras["camera_to_ego"].inverse()[..., :3, :]
    combined = {"intrinsics": lidar2img, "camera_to_ego": torch.eye(4).expand(2, 3, 4, 4)}
    assert_close(project_points(points, **cameras | combined), project_points(points, **cameras))


@pytest.mark.parametrize(
    ("shape", "num_cameras"), [((0, 4), 3), ((2, 0), 3), ((2, 4, 0), 3), ((2, 4), 0), ((2,), 3)]
)
def test_any_shape(shape, num_cameras):
    results = project_points(torch.ones(*shape, 3), **rig(shape[0], num_cameras))
    assert [each.shape for each in results] == [(*shape, num_cameras, 2), *[(*shape, num_cameras)] * 2]


def test_transforms():
    cameras, points = rig(), 6 * torch.randn(4, 2, 9, 3).double()

    def project(points):
        return project_points(points, **cameras)

    expected = tuple(map(torch.stack, zip(*map(project, points), strict=True)))
    assert_close(torch.vmap(project)(points), expected)
    torch.compiler.reset()
    compiled = torch.compile(project, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(compiled(points[0].clone()), project(points[0]))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(compiled(points[1, :, :7].clone()), project(points[1, :, :7]))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_it_refuses_the_matrices_that_lift_splat_refuses(mistake):
    cameras, (name, spoil) = rig(dtype=torch.float32), MISTAKES[mistake]
    with pytest.raises(ValueError, match=f"^project_points: {name} must be finite matrices"):
        project_points(torch.ones(2, 1, 3), **cameras | {name: spoil(cameras[name])})


def test_a_camera_that_cuda_refuses_is_nan():
    cells = torch.tensor([0, 1 - 2**31, -1]).view(1, 3, 1, 1, 1)
    with mock.patch("driveops.camera._project_points.frustum_cells", return_value=cells):
        locations, depth, visible = project_points(6 * torch.randn(1, 50, 3), **rig(1))
    assert locations.isnan().float().mean(dim=(0, 1, 3)).tolist() == [0, 1, 0]
    assert depth[..., 1].isnan().all()
    assert not visible[..., 1].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": torch.ones(2, 5, 4)}, r"points must be \[B=2, ..., 3\], got \[2, 5, 4\]"),
        ({"points": torch.ones(5, 3)}, r"points must be \[B=2, ..., 3\]"),
        ({"points": torch.ones(2, 3).long()}, "points must be floating point, got torch.int64"),
        ({"points": [[1, 2, 3]]}, "points must be a Tensor, got list"),
        ({"points": torch.ones(2, 3, device="meta")}, "tensors must be on one device"),
        ({"camera_to_ego": torch.eye(4)}, r"camera_to_ego must be \[B=2, N=3, 4, 4\]"),
        ({"image_size": (0, 4)}, "image_size must be"),
        (
            {"bev_augmentation": torch.diag(torch.tensor([1.0, 1, 0, 1])).expand(2, 4, 4)},
            "camera_to_ego and bev_augmentation must be matrices that have an inverse",
        ),
    ],
)
def test_errors(change, message):
    with pytest.raises(ValueError, match=f"^project_points: {message}"):
        project_points(**rig() | {"points": torch.ones(2, 5, 3)} | change)
