"""mx_driving's heat maps, trajectories and pixel groups, against loops over Python's floats."""

import itertools
import math

import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

FACTOR, OVERLAP, VOXEL, ORIGIN, WIDTH, HEIGHT = 4, 0.3, (0.2, 0.25), (-9.0, -5.0), 23, 14
BEVDET = 8, 0.1, 2, 0.1, 0.1, -51.2, -51.2, 128, 128


def random_boxes(count, columns):
    """Some are off each side of the map, and two have no area."""
    boxes = torch.rand(count, columns)
    boxes[:, :7] = boxes[:, :7] * torch.tensor([24, 20, 2, 14, 12, 3, 6]) - torch.tensor(
        [12, 8, 1, 0, 0, 0, 3]
    )
    boxes[1:2, 3] = boxes[2:3, 4] = 0
    return boxes


def naive_targets(boxes, norm, flip, max_objs):
    cells, radii, o = [], [], OVERLAP
    mask, flat = torch.zeros(max_objs, dtype=torch.uint8), torch.zeros(max_objs, dtype=torch.int64)
    targets = torch.zeros(max_objs, boxes.shape[1] + 1)
    for k, (x, y, z, dx, dy, dz, yaw, *extras) in enumerate(boxes[:max_objs].tolist()):
        cx, cy = (x - ORIGIN[0]) / VOXEL[0] / FACTOR, (y - ORIGIN[1]) / VOXEL[1] / FACTOR
        a, b, ix, iy = dx / VOXEL[0] / FACTOR, dy / VOXEL[1] / FACTOR, int(cx), int(cy)
        s, p = a + b, a * b
        roots = (
            (s + math.sqrt(s * s - 4 * p * (1 - o) / (1 + o))) / 2,
            s + math.sqrt(s * s - 4 * p * (1 - o)),
            -o * s + math.sqrt(o * o * s * s + 4 * o * (1 - o) * p),
        )
        cells.append((ix, iy))
        radii.append(max(1, int(min(roots))))
        if a > 0 and b > 0 and 0 <= ix < WIDTH and 0 <= iy < HEIGHT:
            sizes = map(math.log if norm else float, (dx, dy, dz))
            heading = (math.sin(yaw), math.cos(yaw))[:: -1 if flip else 1]
            mask[k], flat[k] = 1, iy * WIDTH + ix
            targets[k] = torch.tensor([cx - ix, cy - iy, z, *sizes, *heading, *extras])
    return torch.tensor(cells).int().view(-1, 2), torch.tensor(radii).int(), mask, flat, targets


def naive_heatmap(mask, classes, cells, radii):
    heat = [[[0.0] * WIDTH for _ in range(HEIGHT)] for _ in range(3)]
    for drawn, kind, (ix, iy), r in zip(*(t.tolist() for t in (mask, classes, cells, radii)), strict=False):
        for y, x in itertools.product(range(HEIGHT), range(WIDTH)):
            if drawn and 1 <= kind <= 3 and abs(x - ix) <= r and abs(y - iy) <= r:
                value = math.exp(-((x - ix) ** 2 + (y - iy) ** 2) / (2 * ((2 * r + 1) / 6) ** 2))
                heat[kind - 1][y][x] = max(heat[kind - 1][y][x], value)
    return torch.tensor(heat)


@pytest.mark.parametrize(
    ("count", "columns", "norm", "flip", "max_objs"),
    [(60, 9, True, False, 70), (60, 7, False, True, 40), (0, 9, True, False, 5)],
)
def test_targets_of_a_head(mx, count, columns, norm, flip, max_objs):
    boxes, classes = random_boxes(count, columns), torch.randint(1, 4, (count,), dtype=torch.int32)
    cells, radii, mask, flat, targets = expected = naive_targets(boxes, norm, flip, max_objs)
    options = {"norm_bbox": norm, "with_velocity": False, "flip_angle": flip, "max_objs": max_objs}
    assert_close(
        mx.npu_gaussian(boxes, FACTOR, OVERLAP, 1, *VOXEL, *ORIGIN, WIDTH, HEIGHT, **options), expected
    )
    grid = torch.tensor([*VOXEL, 8]), [*ORIGIN, -5, 9, 9, 3], torch.tensor([WIDTH, HEIGHT])
    actual = mx.npu_assign_target_of_single_head(boxes, classes, 3, FACTOR, OVERLAP, 1, *grid, **options)
    assert_close(actual, (naive_heatmap(mask, classes, cells, radii), targets, flat, mask))
    assert (actual[0].view(3, -1)[classes[: len(cells)] - 1, flat[: len(cells)]] == 1)[
        mask[:count] == 1
    ].all()


def test_centres_at_and_beyond_the_border(mx):
    boxes = torch.ones(5, 9)
    boxes[:, 0] = torch.tensor([-51.5, 60, math.nan, math.inf, -1e30])
    cells, _, mask, flat, targets = mx.npu_gaussian(boxes, *BEVDET)
    assert (mask.shape, mask.nonzero().tolist(), cells[0].tolist(), flat[0]) == (
        (500,),
        [[0]],
        [0, 65],
        65 * 128,
    )
    assert targets[0, 0].item() == pytest.approx(-0.375, abs=1e-5)
    assert not targets[1:].any()


@pytest.mark.parametrize("largest", [3, 10**9])
def test_drawing_clips_windows_and_skips_unknown_classes(mx, largest):
    mask, classes, radii = (torch.randint(*span, (60,)).int() for span in [(0, 3), (0, 5), (-1, 4)])
    cells = torch.stack([torch.randint(-5, size + 5, (60,)) for size in (WIDTH, HEIGHT)]).int()
    mask[0], classes[0], radii[0] = 1, 2, largest
    actual = mx.npu_draw_gaussian_to_heatmap(mask.byte(), classes, cells, radii, WIDTH, HEIGHT, 3)
    assert_close(actual, naive_heatmap(mask, classes, cells.T, radii))


def test_the_values_of_one_gaussian(mx):
    one = torch.ones(1, dtype=torch.int32)
    heatmap = mx.npu_draw_gaussian_to_heatmap(one, one, torch.tensor([[2], [0]]), 2 * one, 6, 1, 1)
    assert_close(heatmap, torch.tensor([[[0.056135, 0.486752, 1, 0.486752, 0.056135, 0]]]))


def test_headings(mx):
    example = torch.tensor([[[[-1.0, 0], [-1, 1], [-3, 1], [-2, 1]]]])
    assert_close(mx.cal_anchors_heading(example), torch.tensor([[[0, math.pi / 2, math.pi / 2, 0]]]))
    assert mx.cal_anchors_heading(example[:, :, :0]).shape == (1, 1, 0)
    assert mx.cal_anchors_heading(torch.full((1, 1, 1, 2), 0.1)) == 0

    anchors, origins, expected = torch.randn(2, 3, 9, 2) / 5, torch.randn(2, 2) / 5, torch.zeros(2, 3, 9)
    for b, a in itertools.product(range(2), range(3)):
        heading = 0
        for t, ((x0, y0), (x1, y1)) in enumerate(
            itertools.pairwise([origins[b].tolist(), *anchors[b, a].tolist()])
        ):
            if x1 - x0 > 0.1 or y1 - y0 > 0.1:
                heading = math.atan2(y1 - y0, x1 - x0)
            expected[b, a, t] = heading
    assert_close(mx.cal_anchors_heading(anchors, origins), expected)


def naive_frenet(point, line):
    """On complex numbers."""
    i = min(range(len(line)), key=lambda j: abs(point - line[j]))
    if i == len(line) - 1 or (i > 0 and ((point - line[i]) * (line[i - 1] - line[i]).conjugate()).real > 0):
        i -= 1
    edge, arc = line[i + 1] - line[i], sum(abs(b - a) for a, b in itertools.pairwise(line[: i + 1]))
    return line[i], line[i + 1], arc + (point - line[i]) * edge.conjugate() / max(abs(edge), 1e-5)


@pytest.mark.parametrize("vertices", [2, 6])
def test_frenet(mx, vertices):
    points, lines = (torch.randn(2, 2, count, 2, dtype=torch.float64) for count in (7, vertices))
    assert gradcheck(mx.cartesian_to_frenet, (points[0, 0].requires_grad_(), lines[0, 0].requires_grad_()))
    lines[1, 1, 1] = lines[1, 1, 0]
    pairs = zip(*(torch.view_as_complex(t).flatten(0, 1).tolist() for t in (points, lines)), strict=True)
    expected = torch.tensor(
        [[naive_frenet(p, line) for p in row] for row, line in pairs], dtype=torch.cdouble
    )
    assert_close(
        mx.cartesian_to_frenet(points, lines), torch.view_as_real(expected).view(2, 2, 7, 3, 2).unbind(3)
    )


def test_frenet_extrapolates_past_both_ends(mx):
    line, points = torch.tensor([[0.0, 0], [2, 0], [2, 2]]), torch.tensor([[1.0, 1], [-1, -1], [3, 5]])
    assert mx.cartesian_to_frenet(points, line)[2].tolist() == [[1, 1], [-1, -1], [7, -1]]
    assert mx.cartesian_to_frenet(points[:0], line)[2].shape == (0, 2)


def test_pixel_groups(mx):
    score, embedding, mask = torch.rand(7, 9), torch.rand(7, 9, 3), torch.rand(7, 9) > 0.3
    seeds = torch.tensor([0] * 12 + [1, 2, 4], dtype=torch.int32)[torch.randperm(63).view(7, 9) % 15]
    labels, expected = seeds.clone(), [[0, 0] for _ in range(6)]
    for k in 1, 2, 4:
        mean = embedding[seeds == k].double().mean(dim=0).tolist()
        pixels = []
        for y, x in itertools.product(range(7), range(9)):
            if labels[y, x] == 0 and mask[y, x] and math.dist(embedding[y, x].tolist(), mean) < 0.45:
                labels[y, x] = k
            if labels[y, x] == k:
                pixels += [x, y]
        expected[k] = [score[labels == k].double().mean().item(), len(pixels) / 2, *pixels]
    given = seeds.clone()
    assert_close(
        mx.pixel_group(score, mask, embedding, given, seeds.byte(), 6, 0.45),
        [[*map(float, e)] for e in expected],
    )
    assert torch.equal(given, seeds)


def test_pixel_groups_need_not_be_connected(mx):
    score, label = torch.tensor([[0.9, 0.8, 0.1, 0.7]]), torch.tensor([[1, 0, 0, 0]])
    groups = mx.pixel_group(score, score > 0.5, torch.ones(1, 4, 2), label, label, 2, 1)
    assert groups == [[0, 0], [pytest.approx(0.8), 3, 0, 0, 1, 0, 3, 0]]
    assert mx.pixel_group(score, score > 0.5, torch.ones(1, 4, 2), label, label, 2, 0)[1][1:] == [1, 0, 0]
    assert mx.pixel_group(score, score > 1, torch.ones(1, 4, 2), label * 0, label, 1, 1) == [[0, 0]]


ROW, MAP = torch.ones(3, dtype=torch.int32), torch.ones(2, 3)


@pytest.mark.parametrize(
    ("name", "arguments", "culprit"),
    [
        ("npu_gaussian", (MAP, *BEVDET), "boxes"),
        ("npu_gaussian", (torch.ones(1, 7), *BEVDET, True, True, False, -1), "max_objs"),
        ("npu_draw_gaussian_to_heatmap", (ROW, ROW, MAP.T, ROW, 4, 4, 1), "center_int"),
        ("npu_draw_gaussian_to_heatmap", (ROW[:1], ROW, MAP, ROW, 4, 4, 1), "mask"),
        ("npu_assign_target_of_single_head", (MAP, ROW, 1, 1, 0.1, 2, VOXEL, ORIGIN, (4, 4)), "cur_class_id"),
        ("cal_anchors_heading", (MAP,), "anchors"),
        ("cal_anchors_heading", (torch.ones(2, 1, 1, 2), torch.ones(1, 2)), "origin_pos"),
        ("cartesian_to_frenet", (MAP.T, MAP.T[:1]), "pt and poly_line"),
        ("cartesian_to_frenet", (MAP.T, MAP.T[None]), "pt and poly_line"),
        ("pixel_group", (MAP, MAP, MAP[..., None], MAP, MAP, 1, 1), "kernel_label"),
    ],
)
def test_errors_name_the_argument(mx, name, arguments, culprit):
    with pytest.raises(ValueError, match=f"{name}: {culprit} must be"):
        getattr(mx, name)(*arguments)
