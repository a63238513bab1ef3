"""The work of mx_driving's stand-ins that are written in torch follows the job, not its worst item."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Work(TorchDispatchMode):
    """Counts calls, and the elements that they return."""

    calls = elements = largest = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not func.is_view and not func._schema.is_mutable:
            size = sum(leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf))
            self.calls, self.elements, self.largest = (
                self.calls + 1,
                self.elements + size,
                max(self.largest, size),
            )
        return result


def work_of(function, *arguments):
    with Work() as work:
        function(*arguments)
    return work


def on_sight(centres, threshold=0.5):
    def arguments(count):
        boxes = torch.ones(count, 7)
        boxes[:, :2] = centres(count)
        return boxes, -torch.arange(float(count)), threshold

    return "nms3d_on_sight", arguments


def pixels(count):
    """A label for each row, of which one pixel has it."""
    labels = torch.zeros(count // 10, 10, dtype=torch.int32)
    labels[:, 0] = torch.arange(len(labels))
    embedding = torch.rand(*labels.shape, 4)
    return torch.rand(labels.shape), labels == 0, embedding, labels, labels.byte(), len(labels), 0.3


JOBS = {
    "scattered boxes": on_sight(lambda n: (torch.rand(n, 2) - 0.5) * 2 * n**0.5),
    "boxes in one place": on_sight(lambda n: -10),
    "a crowd": on_sight(lambda n: torch.rand(n, 2) - 10),
    "a crowd at threshold 0": on_sight(lambda n: torch.rand(n, 2) - 10, 0),
    "a crowd at threshold 11": on_sight(lambda n: torch.rand(n, 2) - 10, 11),
    "a crowd in front": on_sight(lambda n: torch.rand(n, 2) + torch.tensor([10, 0])),
    "boxes of zeros": on_sight(lambda n: 0),
    "a chain": on_sight(lambda n: -2.5 * torch.arange(1.0, n + 1)[:, None]),
    "a long lane": ("cartesian_to_frenet", lambda n: (torch.rand(n, 2), torch.rand(n, 2))),
    "many labels": ("pixel_group", pixels),
    "one node": ("graph_softmax", lambda n: (torch.rand(n, 8), torch.full((n,), n**2))),
    "one voxel": ("dynamic_scatter", lambda n: (torch.rand(n, 4), torch.full((n, 3), n**2))),
}


@pytest.mark.parametrize("job", JOBS)
def test_ten_times_the_items_are_about_ten_times_the_work(mx, job):
    name, arguments = JOBS[job]
    small, large = (work_of(getattr(mx, name), *arguments(count)) for count in (500, 5000))
    assert large.elements < 25 * small.elements
    assert large.calls < 5000


def draw(mx, sides):
    classes, centres = torch.ones(len(sides), dtype=torch.int32), torch.randint(300, (2, len(sides)))
    return work_of(mx.npu_draw_gaussian_to_heatmap, classes, classes, centres, sides // 2, 300, 300, 1)


def assign(mx, sides):
    boxes = torch.rand(len(sides), 7) * 300
    boxes[:, 3:5] = sides[:, None]
    grid = [1, 1], [0, 0], [300, 300]
    return work_of(mx.npu_assign_target_of_single_head, boxes, torch.ones_like(sides), 1, 1, 0.1, 2, *grid)


@pytest.mark.parametrize("paint", [draw, assign])
def test_a_large_box_costs_at_most_the_map(mx, paint):
    sides = torch.full((500,), 7)
    usual = paint(mx, sides)
    for side in (120, 2**30):
        sides[250] = side
        assert paint(mx, sides).elements < usual.elements + 6 * 300**2
    assert paint(mx, torch.full((20,), 2**30)).largest < 300**2 + 20 * 500  # the map, and 500 slots
