"""The speed-ups of mmdetection3d's voxelization and pillar scatter, against its own code."""

import functools
import sys
from unittest import mock

import pillar_cases
import pytest
import torch
from detectors import FRAMES
from pillar_cases import CHANNELS, HEIGHT, WIDTH
from speedups import both_ways, own_code

from driveops.cli.frames import read_frame, street_scene
from driveops_testing.calls import counted_calls

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("ops")]

SCATTER, VOXELIZE = "PointPillarsScatter.forward_batch", "Det3DDataPreprocessor.voxelize"


@pytest.fixture
def scatter():
    from mmdet3d.models import PointPillarsScatter

    return PointPillarsScatter(CHANNELS, [HEIGHT, WIDTH])


@pytest.mark.parametrize("autocast", [False, True])
def test_the_canvas_and_its_gradient_are_the_librarys(scatter, autocast):
    features, coords = pillar_cases.pillars([20, 20, 20])
    others = [(features, coords, size) for size in (2, 4, torch.tensor(3))] + [(features[:0], coords[:0], 2)]
    others.append((features, coords.masked_fill(coords[:, :1] == 2, 999), 2))  # rows of no sample and no cell
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        for case in *pillar_cases.cases().values(), *others:
            pillar_cases.assert_same_canvas(scatter, SCATTER, *case)


def test_the_scatters_calls_do_not_grow(scatter):
    pillar_cases.assert_calls_do_not_grow(scatter, waits=0)


def test_a_canvas_that_is_too_small_is_still_an_error(scatter):
    with pytest.raises(IndexError):
        scatter(torch.ones(1, CHANNELS), torch.tensor([[0, 0, HEIGHT, 0]]), 1)


def test_features_that_the_library_broadcasts_are_left_to_it(scatter):
    assert scatter(torch.ones(1, 1), torch.tensor([[0, 0, 2, 3]]), 1)[0, :, 2, 3].tolist() == [1] * CHANNELS


def test_forward_mode_is_left_to_the_library(scatter):
    features, coords = pillar_cases.pillars([9])
    _, tangent = torch.func.jvp(lambda rows: scatter(rows, coords, 1), (features,), (2 * features,))
    assert torch.equal(tangent, scatter(2 * features, coords, 1))


def preprocessor(voxel_type="hard", **changes):
    from mmdet3d.models import Det3DDataPreprocessor

    layer = {
        "max_num_points": 5,
        "point_cloud_range": [0, -39.68, -3, 69.12, 39.68, 1],
        "voxel_size": [0.16, 0.16, 4],
        "max_voxels": (1000, 40000),
    }
    return Det3DDataPreprocessor(voxel=True, voxel_type=voxel_type, voxel_layer=layer | changes)


def sweep():
    points = (read_frame(FRAMES / "kitti") if FRAMES.is_dir() else street_scene()).points
    return torch.cat([points, torch.rand(len(points), 1)], dim=1)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
@pytest.mark.parametrize("size", [[0.16, 0.16, 4], [0.05, 0.07, 0.1]], ids=str)
def test_the_voxels_are_the_librarys(training, dtype, size):
    module, points = preprocessor(voxel_size=size).train(training), sweep().to(dtype).requires_grad_()
    outside, coinciding = points[:9] + 500, points[:1].repeat(30, 1)
    for clouds in [points, points[:0], outside, coinciding, points.flip(0)], [outside], points[None]:
        ours, theirs = both_ways(lambda given=clouds: module.voxelize(given, None), VOXELIZE)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        assert list(ours) == list(theirs)
        assert all(each.is_contiguous() and not each.requires_grad for each in ours.values())


def test_the_voxelizations_calls_do_not_grow():
    module, points = preprocessor(), sweep()[:500]

    def count(batch_size):
        with counted_calls() as counts:
            module.voxelize([points] * batch_size, None)
        return counts.calls.total(), counts.waits.total()

    assert count(1) == count(6)
    with own_code():
        theirs = count(6)
    assert 5 * count(6)[0] < theirs[0]


def test_dynamic_voxels_are_left_to_the_library():
    points = sweep()[:50]
    module = preprocessor("dynamic", max_num_points=-1)
    assert module.voxelize([points], None)["coors"].shape == (50, 4)
    with pytest.raises(AssertionError, match="declined, since its `voxel_type`"):
        both_ways(lambda: module.voxelize([points], None))


@pytest.mark.parametrize("change", ["method", "function", "hook"])
def test_a_changed_voxel_layer_still_runs(change):
    module = preprocessor()
    layer = module.voxel_layer
    own = layer(sweep()[:50])
    changed = (-own[0], *own[1:])
    if change == "hook":
        fork = layer.register_forward_hook(lambda *_: changed)
    elif change == "method":
        fork = mock.patch.object(layer, "forward", return_value=changed)
    else:
        function = sys.modules[layer.__module__]._Voxelization
        fork = mock.patch.object(function, "forward", functools.wraps(function.forward)(lambda *_: changed))
    with fork:
        assert torch.equal(module.voxelize([sweep()], None)["voxels"], changed[0])
