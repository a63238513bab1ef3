import math

import pytest
import torch

from driveops import nms_circle, reference

pytestmark = pytest.mark.usefixtures("variant")

REALS = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def assert_as_reference(centers, radius, **options):
    """In the precision of the centres, so that even pairs at the radius are decided alike."""
    scores = torch.randint(50, centers.shape[:-1]).float()
    kept = nms_circle(centers, scores, radius, **options)
    assert torch.equal(kept, reference.nms_circle(centers, scores, radius, **options))
    return kept


@REALS
@pytest.mark.parametrize("step", [0.1, 0.125, 0.2499999, 3.0])
@pytest.mark.parametrize("origin", [0, -1e5])
def test_a_lattice_has_many_pairs_at_the_radius_and_on_the_borders_of_cells(dtype, step, origin):
    centers = torch.randint(-20, 20, (300, 2)).to(dtype) * step + origin
    for multiple in 0, 1, 5:
        assert_as_reference(centers, multiple * step)


@REALS
def test_every_scale_up_to_overflow_and_down_to_underflow(dtype):
    most = math.frexp(torch.finfo(dtype).max)[1]
    for exponent in -most - 15, -most // 2 - 11, -most // 2, 30, most // 2 - 2, most - 4:
        centers = torch.randint(-6, 7, (60, 2)).to(dtype) * 2.0**exponent
        for radius in 0.0, 1.0, 2.0 ** (exponent + 1), 1e300:
            assert_as_reference(centers, radius)


def test_a_pair_just_past_the_radius_is_kept_although_the_square_rounds_up_to_it():
    centers, scores = torch.tensor([[0.0, 0], [3, 4]]), torch.tensor([2.0, 1])
    assert nms_circle(centers, scores, math.nextafter(5, 0)).tolist() == [0, 1]
    assert nms_circle(centers, scores, 5.0).tolist() == [0]


def test_the_two_zeros_share_a_cell():
    centers = torch.tensor([[0.0, -0.0], [-0.0, 0.0], [-1e-44, 1e-44]])
    assert nms_circle(centers, torch.ones(3), 0.0).tolist() == [0]


def test_a_chain_through_several_blocks_of_threads_keeps_every_other_centre():
    chain = torch.arange(700.0)
    kept = nms_circle(torch.stack([chain, 0 * chain], dim=1), -chain, 1.0)
    assert kept.tolist() == list(range(0, 700, 2))


@pytest.mark.parametrize("max_count", [None, 0, 83, 400])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
def test_a_batch_with_a_radius_for_each_label(max_count, dtype):
    radii = torch.tensor([2, 0, 0.4, 9, 3.5], dtype=dtype).repeat_interleave(2)[::2]
    options = {"labels": torch.randint(5, (3, 300)), "max_count": max_count, "padded": True}
    assert_as_reference(torch.randn(3, 300, 7)[..., :2] * 8, radii, **options)


@pytest.mark.cpu
def test_a_large_input_finishes_although_all_are_kept():
    """Testing each against those kept before would take 10^10 steps."""
    lattice = torch.cartesian_prod(*[torch.arange(400.0)] * 2)
    scores = torch.rand(len(lattice))
    order = scores.neg().argsort(stable=True)
    assert torch.equal(nms_circle(lattice, scores, 0.99), order)
    assert torch.equal(nms_circle(lattice * 1e30, scores, 0.0), order)
    assert torch.equal(nms_circle(0 * lattice, scores, 1.0, labels=torch.arange(len(lattice))), order)


@pytest.mark.cpu
def test_a_radius_of_0_finishes_although_subnormals_are_flushed():
    centers = torch.cartesian_prod(*[torch.arange(512.0).double() / 512] * 2)
    torch.set_flush_denormal(True)
    try:
        kept = nms_circle(centers.repeat(2, 1), torch.ones(2 * len(centers)), 0.0)
    finally:
        torch.set_flush_denormal(False)
    assert torch.equal(kept, torch.arange(len(centers)))


WITHOUT_A_RADIUS = pytest.mark.parametrize(
    ("radii", "label", "message"),
    [
        ([1.0], 1, "labels must be indices of the 1 radii, got 1"),
        ([1.0], -1, "labels must be indices of the 1 radii, got -1"),
        ([], 0, "labels must be indices of the 0 radii, got 0"),
        ([1.0, -2], 1, "radius must be finite and at least 0, got -2"),
        ([math.inf], 0, "radius must be finite and at least 0, got inf"),
    ],
)


def coinciding(radii, label):
    return nms_circle(torch.ones(3, 2), torch.ones(3), torch.tensor(radii), labels=torch.full((3,), label))


@pytest.mark.cpu
@WITHOUT_A_RADIUS
def test_a_label_without_a_radius_is_refused(radii, label, message):
    with pytest.raises(ValueError, match=f"^nms_circle: {message}$"):
        coinciding(radii, label)


@pytest.mark.cuda
@WITHOUT_A_RADIUS
def test_cuda_keeps_the_centres_of_a_label_without_a_radius(radii, label, message):
    assert coinciding(radii, label).tolist() == [0, 1, 2]
