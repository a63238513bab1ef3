"""The pretend GPU refuses what a true one does, or the tests on it would show nothing."""

import pretend_gpu
import pytest
import torch

import driveops

pytestmark = pytest.mark.cpu


@pytest.mark.parametrize(
    "slip",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.cat([torch.ones(2), there[1:].square()]),
        lambda there: torch.ones(2)[there.long()],
        lambda there: there.new_ones(2) @ there.cpu(),
        lambda there: torch.arange(2, device=there.device).to(torch.float32) * torch.ones(2),
        lambda there: torch.autograd.grad(there.requires_grad_().sum(), there)[0] - torch.ones(2),
        lambda there: torch.autograd.grad(there.requires_grad_() * 2, there, torch.ones(2)),
        lambda there: torch.nn.Linear(2, 2).cuda()(torch.ones(2)),
        lambda there: driveops.group_points(there.view(1, 2, 1), torch.zeros(1, 1, dtype=torch.int64)),
        lambda there: there.numpy(),
    ],
)
def test_a_slip_raises(slip):
    with pretend_gpu.in_place():
        there = torch.ones(2).to("cuda")
        with pytest.raises((RuntimeError, TypeError), match="cuda:0"):
            slip(there)


def test_what_cuda_allows_works():
    with pretend_gpu.in_place():
        here = torch.ones(2)
        there = (here.cuda() * torch.tensor(3))[torch.tensor([1, 0])]
        assert (here.is_cpu, there.is_cuda, here.to(there).device) == (True, True, pretend_gpu.GPU)
        assert here.copy_(there).numpy().tolist() == there.cpu().numpy().tolist() == [3, 3]
