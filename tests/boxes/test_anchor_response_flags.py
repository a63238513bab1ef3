import pytest
import torch

from driveops import anchor_response_flags


def flagged(centres, featmap_size=(2, 3), stride=(8, 4), dtype=torch.float32):
    boxes = torch.tensor(centres, dtype=dtype).repeat(1, 2)
    return anchor_response_flags(boxes, featmap_size, stride, 1).nonzero().flatten().tolist()


def test_anchors_of_a_cell_are_adjacent():
    flags = anchor_response_flags(torch.tensor([[16.0, 12, 8, 0]]), (2, 3), (8, 4), 2)
    assert flags.dtype == torch.uint8
    assert flags.tolist() == [0] * 8 + [1, 1, 0, 0]


def test_a_border_belongs_to_the_higher_cell():
    assert flagged([[0, 0], [16, 4], [16, 4]]) == [0, 5]


def test_every_border_of_an_odd_stride_is_exact():
    """41 * (1 / 41) is below 1 in float32."""
    assert flagged([[41 * cell, 0] for cell in range(500)], (1, 500), 41) == list(range(500))


@pytest.mark.parametrize("centre", [[24, 0], [-0.5, 4], [8, -0.5], [8, 8], [28, 4]])
def test_a_centre_off_the_map_sets_no_flag(centre):
    assert flagged([centre]) == []


def test_half_edges_are_added_in_float32():
    assert flagged([[60000, 0]], (1, 2), 32768, torch.float16) == [1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": torch.zeros(2, 5)}, r"boxes must be \[N, 4\], got \[2, 5\]"),
        ({"stride": (8, 0)}, r"stride must be 2 integers, each at least 1, got \[8, 0\]"),
        ({"stride": -4}, r"stride must be 2 integers, each at least 1, got \[-4, -4\]"),
        ({"featmap_size": (2, 3, 4)}, r"featmap_size must be 2 integers, each at least 0, got \[2, 3, 4\]"),
        ({"featmap_size": (2**40, 2**40)}, "featmap_size must be small enough"),
        ({"num_base_anchors": -1}, "num_base_anchors must be at least 0, got -1"),
    ],
)
def test_bad_arguments(change, message):
    arguments = {"boxes": torch.zeros(2, 4), "featmap_size": (2, 3), "stride": 8, "num_base_anchors": 1}
    with pytest.raises(ValueError, match=f"^anchor_response_flags: {message}"):
        anchor_response_flags(**arguments | change)
