from pathlib import Path

import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate

import driveops
from driveops.cli.frames import project, read_rig, street_rig
from driveops_testing.bench.jobs import build_workload
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.operators import frustum_cells, frustum_pool, lift_splat

SPLAT, CELLS, POOL = lift_splat.OP, frustum_cells.OP, frustum_pool.OP
NUSCENES = Path(__file__).parents[3] / "shared/frames/nuscenes"

each_variant = pytest.mark.usefixtures("variant")


def matrix(*rows):
    return torch.tensor([*rows, [0, 0, 0, 1]], dtype=torch.float64)


@each_variant
def test_each_step_of_the_geometry_by_hand():
    """Pixel (8, 2) was (20, 6). At depth 4 that is (2, -1, 4) to the camera, (5, -2, 2) to the vehicle."""
    cells = driveops.frustum_cells(
        torch.tensor([4.0]),
        torch.tensor([[[[20.0, 0, 10], [0, 8, 8], [0, 0, 1]]]]),
        matrix([0, 0, 1, 1], [-1, 0, 0, 0], [0, -1, 0, 1])[None, None],
        featmap_size=(2, 3),
        image_size=(3, 9),
        point_range=(-0.5, -0.5, -0.5, 9.5, 19.5, 3.5),
        grid_size=(4, 20, 10),
        image_augmentation=matrix([0.5, 0, 0, -2], [0, 0.5, 0, -1], [0, 0, 1, 0])[None, None],
        bev_augmentation=matrix([0, -2, 0, 0], [2, 0, 0, 1], [0, 0, 1, 0])[None],
    )
    x, y, z = 4, 11, 2
    assert cells[0, 0, 0, 1, 2] == (z * 20 + y) * 10 + x


@each_variant
@pytest.mark.parametrize(
    ("rounding", "expected"),
    [("floor", [-1, -1, 0, 0, 1, -1, -1, -1]), ("trunc", [-1, 0, 0, 0, 1, -1, -1, -1])],
)
def test_the_borders_of_the_grid(rounding, expected):
    depths = torch.tensor([1, 1.01, 2, 2.99, 3, 4, torch.nan, torch.inf])
    grid = {"point_range": (-1, -1, 2, 1, 1, 4), "grid_size": (2, 1, 1), "rounding": rounding}
    camera = torch.eye(3)[None, None], torch.eye(4)[None, None]
    cells = driveops.frustum_cells(depths, *camera, featmap_size=(1, 1), image_size=(1, 1), **grid)
    assert cells.flatten().tolist() == expected


def test_the_range_may_be_a_tensor():
    camera = torch.tensor([0.5, 2.5]), torch.eye(3)[None, None], torch.eye(4)[None, None]
    grid = {"image_size": (1, 1), "point_range": torch.tensor([-1.0, -1, 0, 1, 1, 3]), "grid_size": (3, 1, 1)}
    assert driveops.frustum_cells(*camera, featmap_size=(1, 1), **grid).flatten().tolist() == [0, 2]
    feats, depth = torch.full((1, 1, 1, 1, 1), 10.0), torch.tensor([0.25, 0.75]).view(1, 1, 2, 1, 1)
    assert driveops.lift_splat(feats, depth, *camera, **grid).flatten().tolist() == [2.5, 0, 7.5]


@each_variant
@pytest.mark.parametrize("origin", [0, 4e6])
def test_depths_within_a_float32_step_of_each_border(origin):
    """The camera looks up, so a point's z is its depth plus 0.3. Cells are 0.7 high."""
    borders = (torch.arange(101, dtype=torch.float64) * 0.7 - 0.3).float()
    depths = torch.cat([borders.nextafter(borders - 1), borders, borders.nextafter(borders + 1)])
    to_ego = matrix([1, 0, 0, origin], [0, 1, 0, 0], [0, 0, 1, 0.3])[None, None]
    grid = {"point_range": (origin - 1, -1, 0, origin + 1, 1, 70), "grid_size": (100, 1, 1)}
    sizes = {"featmap_size": (1, 1), "image_size": (1, 1)}
    cells = driveops.frustum_cells(depths, torch.eye(3)[None, None], to_ego, **sizes, **grid)
    expected = ((depths.double() + 0.3) * 100 / 70).floor().int()
    assert_identical(cells.flatten(), expected.where(expected < 100, -1))


@each_variant
@pytest.mark.usefixtures("deterministic")
def test_one_plan_serves_every_sample_of_a_fixed_rig():
    arguments, one = SPLAT.arguments(batch=3), CELLS.arguments(batch=1)
    plan = CELLS(**one)
    for name in one.keys() - {"featmap_size"}:
        arguments[name] = one[name].expand_as(arguments[name]) if torch.is_tensor(one[name]) else one[name]
    planned = {name: arguments[name] for name in ("feats", "depth", "grid_size")} | {"cells": plan}
    assert_identical(evaluate(POOL, planned, POOL.variables), evaluate(SPLAT, arguments, SPLAT.variables))


@each_variant
def test_a_dropped_point_is_not_read():
    arguments = POOL.arguments()
    expected = evaluate(POOL, arguments, POOL.variables)
    arguments["depth"][arguments["cells"] < 0] = torch.nan
    torch.testing.assert_close(evaluate(POOL, arguments, POOL.variables), expected)


def explicit(rig, feats, depth, bins, side):
    """The outer product and `bev_pool`. Points come from the cameras' own matrices, and project back."""
    rays = []
    for camera in rig:
        scale = 704 / camera.width
        u = torch.linspace(0, 703, feats.shape[4], dtype=torch.float64) / scale
        v = (torch.linspace(0, 255, feats.shape[3], dtype=torch.float64) - 256) / scale + camera.height
        pixels = torch.stack([*torch.meshgrid(u, v, indexing="xy"), torch.ones(len(v), len(u))], dim=-1)
        in_camera = torch.linalg.solve(camera.cam2img, pixels[..., None])[..., 0] * bins.view(-1, 1, 1, 1)
        rays.append(
            torch.linalg.solve(camera.lidar2cam[:3, :3], (in_camera - camera.lidar2cam[:3, 3])[..., None])
        )
        size = torch.tensor([camera.width, camera.height])
        torch.testing.assert_close(
            project([camera], rays[-1][-1, ..., 0])[0][:, :, 0] * size, pixels[..., :2]
        )
    x, y, z = ((torch.stack(rays).view(-1, 3) + torch.tensor([54, 54, 10])) / torch.tensor([108, 108, 20])).T
    coords = torch.stack([y * side, x * side, z, 0 * z], dim=1).floor().long()
    points = depth[..., None] * feats.movedim(2, -1)[:, :, None]
    return driveops.bev_pool(points.flatten(0, 4), coords, (1, 1, side, side))


def assert_equals_the_outer_product(rig, num_channels, bins, featmap_size, side):
    augmentations = [
        matrix([scale, 0, 0, 0], [0, scale, 0, 256 - scale * camera.height], [0, 0, 1, 0])
        for camera, scale in ((camera, 704 / camera.width) for camera in rig)
    ]
    arguments = {
        "feats": torch.randn(1, len(rig), num_channels, *featmap_size),
        "depth": torch.randn(1, len(rig), len(bins), *featmap_size).softmax(dim=2),
    }

    def ours(feats, depth):
        return driveops.lift_splat(
            feats,
            depth,
            bins,
            torch.stack([camera.cam2img for camera in rig])[None],
            torch.stack([camera.lidar2cam.inverse() for camera in rig])[None],
            image_size=(256, 704),
            point_range=(-54, -54, -10, 54, 54, 10),
            grid_size=(1, side, side),
            image_augmentation=torch.stack(augmentations)[None],
        )

    expected = evaluate(lambda feats, depth: explicit(rig, feats, depth, bins, side), arguments, arguments)
    assert expected["depth"].count_nonzero() > expected["depth"].numel() / 2
    torch.testing.assert_close(evaluate(ours, arguments, arguments), expected, rtol=1e-5, atol=2e-5)


@each_variant
def test_equals_the_outer_product_on_the_generated_rig():
    assert_equals_the_outer_product(street_rig(), 5, torch.arange(1.1, 60, 7.3).double(), (4, 20), 37)


@pytest.mark.frames
def test_equals_the_outer_product_on_nuscenes():
    assert_equals_the_outer_product(read_rig(NUSCENES), 80, torch.arange(1, 60, 0.5).double(), (32, 88), 360)


@pytest.mark.frames
@pytest.mark.parametrize("backward", [False, True])
def test_peak_memory_is_a_tenth_of_the_outer_products(backward):
    workload = build_workload("lift_splat", "model", read_rig(NUSCENES), None)
    upstream = torch.ones(1, 80, 1, 360, 360)

    def peak(function):
        def run():
            with torch.set_grad_enabled(backward):
                output = function(*workload.inputs)
            if backward:
                torch.autograd.grad(output, workload.inputs[:2], upstream)
            return []  # so the results count too

        return scratch_bytes(run)

    assert peak(workload.ours) < peak(workload.composition) / 10


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("intrinsics", 0),
        ("intrinsics", torch.nan),
        ("image_augmentation", 0),
        ("camera_to_ego", torch.inf),
        ("bev_augmentation", torch.nan),
    ],
)
def test_a_bad_matrix_is_refused(name, value):
    arguments = SPLAT.arguments()
    arguments[name][1, ..., 0, :] = value
    with pytest.raises(
        ValueError, match=f"^lift_splat: {name} must be finite matrices.* camera 0 of sample 1$"
    ):
        SPLAT(**arguments)


@pytest.mark.cpu
@pytest.mark.parametrize("name", ["camera_to_ego", "image_augmentation", "bev_augmentation"])
def test_a_transposed_matrix_is_refused(name):
    arguments = SPLAT.arguments()
    with pytest.raises(ValueError, match=f"^lift_splat: {name} must be .* last row of 0, 0, 0, 1"):
        SPLAT(**arguments | {name: arguments[name].mT})


@each_variant
def test_a_border_is_exact_though_the_size_of_a_cell_has_no_exact_inverse():
    grid = {"point_range": (-1, -1, 0, 1, 1, 98), "grid_size": (2, 1, 1)}
    camera = torch.tensor([49.0, 98]), torch.eye(3)[None, None], torch.eye(4)[None, None]
    assert driveops.frustum_cells(
        *camera, featmap_size=(1, 1), image_size=(1, 1), **grid
    ).flatten().tolist() == [1, -1]


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        (SPLAT, {"depth": torch.ones(2, 3, 5, 7, 4)}, r"depth must be \[B=2, N=3, D, H=4, W=7\]"),
        (SPLAT, {"depth_bins": torch.ones(4)}, r"depth_bins must be \[D=5\]"),
        (SPLAT, {"intrinsics": torch.ones(2, 3, 4, 3)}, "intrinsics must be matrices of 3x3, 3x4 or 4x4"),
        (SPLAT, {"intrinsics": torch.ones(2, 3, 5, 5)}, "intrinsics must be matrices of 3x3, 3x4 or 4x4"),
        (SPLAT, {"intrinsics": torch.ones(2, 3, 3)}, r"intrinsics must be \[B=2, N=3, 3 or 4, 3 or 4\]"),
        (SPLAT, {"camera_to_ego": torch.ones(2, 2, 4, 4)}, r"camera_to_ego must be \[B=2, N=3, 4, 4\]"),
        (
            SPLAT,
            {"image_augmentation": torch.ones(2, 3, 3, 3)},
            r"image_augmentation must be \[B=2, N=3, 4, 4\]",
        ),
        (SPLAT, {"bev_augmentation": torch.ones(2, 3, 3)}, r"bev_augmentation must be \[B=2, 4, 4\]"),
        (SPLAT, {"image_size": (0, 5)}, "image_size must be 2 integers, each at least 1"),
        (SPLAT, {"point_range": (0, 1, 0, 1, 0, 1)}, r"point_range must be 6 .*, got \[0, 1, 0, 1, 0, 1\]"),
        (SPLAT, {"point_range": (0, 0, 0, 1, 1, torch.inf)}, "point_range must be 6 finite numbers"),
        (SPLAT, {"point_range": (0, 0, 1, 1)}, "point_range must be 6 finite numbers"),
        (SPLAT, {"grid_size": (5, 5)}, "grid_size must be 3 integers"),
        (SPLAT, {"rounding": "round"}, "rounding must be one of"),
        (CELLS, {"grid_size": (2**11, 2**10, 2**10)}, r"grid_size must be of under 2\^31 cells"),
        (CELLS, {"featmap_size": (-1, 5)}, "featmap_size must be 2 integers"),
        (CELLS, {"featmap_size": (2**24, 2**24)}, "featmap_size must be small enough"),
        (POOL, {"cells": torch.ones(3, 3, 5, 4, 7).int()}, r"cells must be \[B=2, N=3, D=5, H=4, W=7\]"),
    ],
)
def test_errors(op, changes, message):
    with pytest.raises(ValueError, match=f"^{op.name}: {message}"):
        op(**op.arguments() | changes)


@pytest.mark.cpu
@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize(("index_dtype", "channels"), [(torch.int32, 83), (torch.int64, 32)])
def test_tall_columns_over_a_large_grid(index_dtype, channels):
    """Runs are cut at every 32nd row, and the backward pass looks a column ahead."""
    sizes = {"batch": 1, "cameras": 1, "bins": 3, "height": 70, "width": 27}
    arguments = frustum_pool.OP.arguments(**sizes, channels=channels, cells_z=1, cells_y=130, cells_x=130)
    assert_matches_reference(frustum_pool.OP, arguments | {"cells": arguments["cells"].to(index_dtype)})
