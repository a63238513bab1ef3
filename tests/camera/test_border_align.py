import pytest
import torch
from harness import assert_identical, evaluate

from driveops import border_align, nn
from driveops_testing.operators.border_align import OP

pytestmark = pytest.mark.usefixtures("variant")


def test_each_edge_has_its_own_channels():
    """Edge e has channels 2 e and 2 e + 1. Within one, a pixel is 4 y + x."""
    image = torch.arange(12.0).view(3, 4) + 100 * torch.arange(8).view(1, 8, 1, 1)
    maxima = nn.BorderAlign(2)(image, torch.tensor([[[0.5, 0, 2, 1.5]]]))
    assert maxima[0, :, 0].tolist() == [[2, 206.5, 408, 608], [102, 306.5, 508, 708]]


def test_a_tie_goes_to_the_corner_that_an_edge_starts_from():
    arguments = {
        "input": torch.full((1, 4, 2, 3), 0.1),
        "boxes": torch.tensor([[[0.0, 0, 2, 1]]]),
        "pool_size": 7,
    }
    gradient = evaluate(border_align, arguments, ["input"], torch.ones_like)["input"]
    assert gradient.nonzero()[:, 1:].tolist() == [[0, 0, 0], [1, 0, 0], [2, 1, 2], [3, 1, 2]]


def test_there_is_one_sample_more_than_steps():
    image, box = torch.tensor([0.0, 9, 1]).expand(1, 4, 1, 3), torch.tensor([[[0.0, 0, 2, 0]]])
    assert [border_align(image, box, steps)[0, 0, 0, 0] for steps in (1, 2)] == [1, 9]


def test_a_sample_outside_competes_as_zero():
    maxima = border_align(-torch.ones(1, 4, 2, 2), torch.tensor([[[0.0, 0, 2.01, 2]]]), 3)
    assert maxima.flatten().tolist() == [0, -1, 0, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input": torch.ones(2, 6, 3, 3)}, r"input must be \[B, 4\*C, H, W\], got \[2, 6, 3, 3\]"),
        ({"boxes": torch.ones(1, 3, 4)}, r"boxes must be \[B=2, K, 4\]"),
        ({"pool_size": 0}, "pool_size must be from 1 to 1024, got 0"),
        ({"pool_size": 1025}, "pool_size must be from 1 to 1024, got 1025"),
    ],
)
def test_errors(changes, message):
    with pytest.raises(ValueError, match=f"^border_align: {message}"):
        OP(**OP.arguments() | changes)


@pytest.mark.cpu
def test_threads_that_split_the_edges_change_nothing():
    arguments = OP.arguments(**OP.large_sizes | {"channels": 40})
    before, results = torch.get_num_threads(), []
    for threads in (1, 8):
        torch.set_num_threads(threads)
        results.append(evaluate(border_align, arguments, ["input"]))
    torch.set_num_threads(before)
    assert_identical(*results)
