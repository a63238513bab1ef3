"""What the comparisons of the libraries' pillar scatters share."""

import torch
from speedups import both_ways, own_code

from driveops_testing.calls import counted_calls

CHANNELS, HEIGHT, WIDTH = 5, 60, 75


def pillars(counts, depth=1):
    """Features and coords of distinct cells, so many for each sample. The samples' rows are mixed."""
    cells = torch.cartesian_prod(*map(torch.arange, (depth, HEIGHT, WIDTH)))
    coords = torch.cat(
        [
            torch.nn.functional.pad(cells[torch.randperm(len(cells))[:count]], (1, 0), value=sample)
            for sample, count in enumerate(counts)
        ]
    )
    return torch.randn(len(coords), CHANNELS), coords[torch.randperm(len(coords))].int()


def cases(depth=1):
    """Features, coords and the batch size, by name."""
    features, coords = pillars([40, 30], depth)
    shift = torch.tensor([0, 0, 1, -WIDTH], dtype=torch.int32)
    return {
        "thousands": (*pillars([3000, 1, 4500], depth), 3),
        "an empty sample": (*pillars([9, 0, 7], depth), 3),
        "one pillar": (*pillars([1], depth), 1),
        "coords in floating point": (features, coords.float(), 2),
        "half features with strides": (features.bfloat16().T.contiguous().T, coords, 2),
        "padding rows": (features, coords.index_fill(0, torch.arange(0, 70, 4), -1), 2),
        "columns past the edge": (features, coords - shift, 2),
        "rows that count from the end": (features, coords - HEIGHT * shift.clamp(min=0), 2),
    }


def assert_same_canvas(scatter, name, features, *others):
    """Bit for bit, with its strides and its gradient. `scatter` takes the features and the others."""

    def canvas_and_gradient():
        leaf = features.detach().requires_grad_()
        canvas = scatter(leaf, *others)
        return canvas, *torch.autograd.grad(canvas, leaf, torch.randn_like(canvas))

    ours, theirs = both_ways(canvas_and_gradient, name)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert ours[0].stride() == theirs[0].stride()


def assert_calls_do_not_grow(scatter, waits):
    def count(batch_size):
        arguments = pillars([50 * batch_size] * batch_size)
        with counted_calls() as counts:
            scatter(*arguments, batch_size)
        return counts.calls.total(), counts.waits.total()

    assert count(1) == count(8)
    assert count(8)[1] == waits
    with own_code():
        assert count(8)[1] >= 16
