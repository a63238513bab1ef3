"""Batches of boxes for CenterPoint's heads, and how their targets are compared with a library's."""

import math
import sys
from typing import NamedTuple
from unittest import mock

import torch
from detectors import FRAMES
from speedups import both_ways, own_code
from torch.utils._pytree import tree_flatten, tree_leaves

from driveops.cli.frames import read_frame, street_scene

NUM_CLASSES = 5
TASKS = [["a"], ["b", "c"], ["d", "e"]]
# Neither the map nor its cells are square, and no size is exact in binary.
POINT_RANGE, VOXEL_SIZE, STRIDE, GRID_SIZE = (
    [-25.2, -14.4, -5, 25.2, 14.4, 3],
    [0.1, 0.075, 8],
    6,
    [504, 384, 1],
)
MAP_SIZE, OVERLAP = (64, 84), 0.1
# As mmdetection3d's configurations say it.
TRAIN_CONFIG = {
    "grid_size": GRID_SIZE,
    "voxel_size": VOXEL_SIZE,
    "point_cloud_range": POINT_RANGE,
    "out_size_factor": STRIDE,
    "gaussian_overlap": OVERLAP,
    "max_objs": 500,
    "dense_reg": 1,
    "min_radius": 2,
    "code_weights": [1.0] * 8 + [0.2, 0.0],
}
CODER = {"pc_range": POINT_RANGE, "out_size_factor": STRIDE, "voxel_size": VOXEL_SIZE}
_CELL = torch.tensor(VOXEL_SIZE[:2], dtype=torch.float64) * STRIDE


class Sample(NamedTuple):
    boxes: torch.Tensor  # [N, 9], with z at the centre
    labels: torch.Tensor  # [N], from 0


def scattered(count):
    """A third of them are off the map."""
    low, high = torch.tensor([[-31, -18, -3, 0.2, 0.2, 0.5, -7, -9, -9], [31, 18, 1, 14, 9, 4, 7, 9, 9]])
    return Sample(low + (high - low) * torch.rand(count, 9), torch.randint(NUM_CLASSES, (count,)))


def _jittered(values):
    """In float32, and up to two units off in the last place."""
    return (values.float().view(torch.int32) + torch.randint(-2, 3, values.shape).int()).view(torch.float32)


def _on_borders(count):
    """Of the cells, and around those of the map."""
    sample = scattered(count)
    cells = torch.stack([torch.randint(-1, size + 2, (count,)) for size in MAP_SIZE[::-1]], dim=1).double()
    edges = torch.tensor([-1.5, -1, -0.5, 0, MAP_SIZE[1] - 0.5, MAP_SIZE[1] - 0.2, MAP_SIZE[1]])
    cells[:35, 0] = edges.repeat(5)
    cells[35:70, 1] = edges.where(edges <= 0, edges + MAP_SIZE[0] - MAP_SIZE[1]).repeat(5)
    sample.boxes[:, :2] = _jittered(cells * _CELL + torch.tensor(POINT_RANGE[:2], dtype=torch.float64) + 1e-9)
    return sample


def _with_whole_radii(count):
    """Rounding decides these radii. They are apart, so that each shows in the heat maps."""
    sample = scattered(count)
    radius = torch.randint(3, 5, (count,)).double()
    along_x = radius * (1 + 4 * torch.rand(count, dtype=torch.float64))
    along_y = (radius**2 + 2 * OVERLAP * radius * along_x) / (
        4 * OVERLAP * (1 - OVERLAP) * along_x - 2 * OVERLAP * radius
    )
    sample.boxes[:, 3:5] = (torch.stack([along_x, along_y], dim=1) * _CELL).float()
    place = torch.arange(count) // NUM_CLASSES
    cells = torch.stack([place % 9, place // 9], dim=1) * 9 + 4.5
    sample.boxes[:, :2] = cells * _CELL + torch.tensor(POINT_RANGE[:2])
    return Sample(sample.boxes, torch.arange(count) % NUM_CLASSES)


def _degenerate():
    sample = scattered(12)
    sample.boxes[:, :2] /= 2
    sample.boxes[0, 3] = sample.boxes[1, 4] = sample.boxes[2, 3:5] = sample.boxes[3, 5] = 0
    sample.boxes[4, 3] = sample.boxes[5, 3:5] = sample.boxes[6, 5] = -2
    sample.boxes[7, 3:5], sample.boxes[8, 3:5] = 1e-6, 150
    sample.boxes[9, 7] = sample.boxes[10, 0] = math.nan
    sample.boxes[11, 1] = 1e20
    return sample


def _real():
    frames = (
        [read_frame(FRAMES / name) for name in ("nuscenes", "kitti")] if FRAMES.is_dir() else [street_scene()]
    )
    return [
        Sample(
            torch.cat([frame.boxes.float(), torch.randn(len(frame.boxes), 2)], dim=1),
            torch.tensor([sorted({*frame.labels}).index(name) % NUM_CLASSES for name in frame.labels]),
        )
        for frame in frames
    ]


def _coinciding():
    boxes, labels = scattered(20)
    boxes[:, :2], boxes[10:] = 3, boxes[0]
    return [Sample(boxes, labels)] * 2


def _ignored():
    return [Sample(scattered(30).boxes, torch.randint(-1, NUM_CLASSES, (30,)))]


CASES = {
    "real": _real,
    "scattered": lambda: [scattered(count) for count in (700, 3, 500)],
    "one sample without boxes": lambda: [scattered(0), scattered(9)],
    "no boxes": lambda: [scattered(0), scattered(0)],
    "borders": lambda: [_on_borders(400)],
    "whole radii": lambda: [_with_whole_radii(315), _with_whole_radii(315)],
    "coinciding": _coinciding,
    "degenerate": lambda: [_degenerate(), scattered(4)],
    "ignored": _ignored,
}


def batch_of(case):
    torch.manual_seed(0)
    return CASES[case]()


def _rounded_sqrt(values):
    assert sys._getframe(1).f_code.co_name == "gaussian_radius"
    return values.double().pow(0.5).float()


def compare_targets(call, name, case=None):
    """With the library as it is, except for the heat maps of the case "whole radii".

    The last bit of a square root decides those radii. Ours and CUDA's are correctly rounded, but MKL's is one
    unit off for a sixth of the inputs on some processors. So the library's radius gets a rounded one there.
    """
    if case != "whole radii":
        assert_same_targets(*both_ways(call, name))
        return
    slots = [[each for each in tree_leaves(found) if each.ndim != 4] for found in both_ways(call, name)]
    assert_same_targets(*slots)
    ours = call()
    with own_code(), mock.patch("torch.sqrt", _rounded_sqrt), mock.patch("torch.Tensor.sqrt", _rounded_sqrt):
        theirs = call()
    assert_same_targets(ours, theirs)


def assert_tasks_are_apart(targets):
    """A loss may write into one task's targets, also with a gradient, after autograd has saved another's."""
    for first, second, *_ in targets:
        scale = torch.ones((), requires_grad=True)
        loss = (scale * first).sum()
        second.mul_(scale if second.is_floating_point() else 1)
        loss.backward()
        torch.testing.assert_close(scale.grad, first.float().sum())


def assert_same_targets(ours, theirs):
    """Of two nests of tensors. Integers and heat maps are equal, and the rest agree to rounding."""
    (ours, our_nest), (theirs, their_nest) = tree_flatten(ours), tree_flatten(theirs)
    assert our_nest == their_nest
    for actual, expected in zip(ours, theirs, strict=True):
        assert actual.is_contiguous()
        tolerance = 0 if actual.ndim == 4 or not actual.is_floating_point() else 3e-7
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
