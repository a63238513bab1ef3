"""The balanced sampler, and training under DDP. As a script, it prints how even the ranks' costs are."""

import itertools
import os
import random
from collections import Counter
from datetime import timedelta

import numpy as np
import pytest
import sparse_ranks
import torch
import torch.distributed as dist
from systems import needs_gloo
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

import driveops
from driveops import sparse
from driveops.data import BalancedDistributedSampler

pytestmark = pytest.mark.cpu


def epoch_of(kind, size, num_ranks, epoch=0, **options):
    """Each rank's samples."""
    samplers = [kind(range(size), num_ranks, rank, **options) for rank in range(num_ranks)]
    for sampler in samplers:
        sampler.set_epoch(epoch)
    return [list(sampler) for sampler in samplers]


def balanced(costs, num_ranks, batch_size, epoch=0, **options):
    options |= {"costs": costs, "batch_size": batch_size}
    return epoch_of(BalancedDistributedSampler, len(costs), num_ranks, epoch, **options)


def skewed_costs(size):
    return torch.empty(size).log_normal_(0, 0.5, generator=torch.Generator().manual_seed(1))


def slowest_over_mean(costs, ranks, batch_size):
    loads = costs[torch.tensor(ranks)].view(len(ranks), -1, batch_size).sum(2)
    return (loads.amax(0).mean() / loads.mean()).item()


def imbalance(size, num_ranks, batch_size):
    costs = skewed_costs(size)
    epochs = epoch_of(DistributedSampler, size, num_ranks), balanced(costs, num_ranks, batch_size)
    return [slowest_over_mean(costs, ranks, batch_size) for ranks in epochs]


@pytest.mark.parametrize(("shuffle", "drop_last"), list(itertools.product([False, True], repeat=2)))
def test_an_epoch_has_the_samples_of_torchs_sampler(shuffle, drop_last):
    draw = random.Random(0)
    for size in [*range(12), *draw.sample(range(12, 700), 25)]:
        num_ranks, batch_size, epoch = draw.randint(1, 7), draw.randint(1, 6), draw.randrange(9)
        costs = [draw.choice([0, 1, draw.expovariate(0.01)]) for _ in range(size)]
        options = {"shuffle": shuffle, "drop_last": drop_last, "seed": draw.randrange(99)}
        ours = balanced(costs, num_ranks, batch_size, epoch, **options)
        theirs = epoch_of(DistributedSampler, size, num_ranks, epoch, **options)
        assert list(map(len, ours)) == list(map(len, theirs))
        assert Counter(itertools.chain(*ours)) == Counter(itertools.chain(*theirs))
        assert drop_last or set(itertools.chain(*ours)) == set(range(size))


@pytest.mark.parametrize(("num_ranks", "batch_size"), [(2, 1), (8, 1), (8, 4), (3, 16)])
def test_the_load_is_evened(num_ranks, batch_size):
    before, after = imbalance(3840, num_ranks, batch_size)
    assert after - 1 < (before - 1) / 5


def test_no_rank_and_no_part_of_the_epoch_is_heavier():
    costs = skewed_costs(4096)
    loads = costs[torch.tensor(balanced(costs, 4, 1))]
    assert loads.mean(1).max() < 1.02 * loads.mean()
    assert loads.view(4, -1, 128).mean(1).view(4, 2, 64).mean((0, 2)).max() < 1.05 * loads.mean()


@pytest.mark.parametrize("batch_size", [1, 4])
def test_steps_vary_with_epoch_and_seed_only(batch_size):
    costs = skewed_costs(256)

    def steps(**options):
        ranks = torch.tensor(balanced(costs, 4, batch_size, **options)).view(4, -1, batch_size)
        return {frozenset(step.flatten().tolist()) for step in ranks.unbind(1)}

    state = torch.get_rng_state()
    assert steps() == steps()
    assert len(steps() & steps(epoch=1)) < 4 > len(steps() & steps(seed=5))
    assert steps(shuffle=False) == steps(shuffle=False, epoch=1)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("convert", [tuple, np.array, torch.tensor, lambda costs: np.array(costs, np.uint16)])
def test_a_data_loader_takes_it(convert):
    costs = convert([5, 1, 4, 2, 3, 9, 7, 8, 6])
    with torch.device("meta"):
        sampler = BalancedDistributedSampler(range(9), 2, 1, costs=costs, batch_size=2)
        assert len(list(sampler)) == len(sampler) == 5
    assert [len(batch) for batch in DataLoader(range(9), 2, sampler=sampler)] == [2, 2, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": [1, 2]}, r"costs must be \[3\], one per sample, got \[2\]"),
        ({"costs": [[1], [2], [3]]}, r"got \[3, 1\]"),
        ({"costs": [1, -2, 3]}, "finite and at least 0, got -2.0 for sample 1"),
        ({"costs": [1, 2, float("nan")]}, "got nan for sample 2"),
        ({"costs": [float("inf"), 2, 3]}, "got inf for sample 0"),
        *(({"costs": costs}, "real numbers") for costs in (None, len, ["1", "2", "3"], [1, None, 3])),
        ({"batch_size": 0}, "batch_size must be at least 1, got 0"),
        ({"batch_size": 1.5}, "batch_size must be of integers"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=f"BalancedDistributedSampler: .*{message}"):
        BalancedDistributedSampler(range(3), 2, 0, **{"costs": [1, 2, 3], "batch_size": 1} | options)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(3, 4)
        self.encoder = sparse.SparseSequential(
            sparse.SubMConv3d(4, 4, 3),
            nn.LayerNorm(4),
            sparse.SparseConv3d(4, 6, 3, stride=2, padding=1, indice_key="down"),
            nn.Tanh(),
            sparse.SparseInverseConv3d(6, 4, 3, indice_key="down"),
            sparse.SparseMaxPool3d((2, 1, 1)),
        )
        self.neck = driveops.nn.ModulatedDeformConv2dPack(4, 4, 3, padding=1)
        self.align = driveops.nn.RoIAlignRotated(2, sampling_ratio=2)
        self.attention = driveops.nn.MultiScaleDeformableAttention(4, 2, 1, 2, dropout=0, batch_first=True)

    def forward(self, points):
        voxels, coords, num_points = driveops.voxelize(points, (1, 1, 1), (0, 0, 0, 6, 5, 2), max_points=3)
        features = self.embed(voxels.sum(1) / num_points[:, None])
        bev = self.neck(
            self.encoder(sparse.SparseConvTensor(features, coords, (2, 5, 6), 1)).dense()[:, :, 0]
        )
        queries = self.align(bev, bev.new_tensor([[0, 3, 2, 4, 2, 0.3]])).flatten(2).mT
        return self.attention(
            queries,
            value=bev.flatten(2).mT,
            reference_points=bev.new_full((1, 4, 1, 2), 0.4),
            spatial_shapes=torch.tensor([[5, 6]]),
            level_start_index=torch.tensor([0]),
        ).square().mean()  # fmt: skip


def model_and_steps():
    """Each step has a cloud for each of two ranks. In the first two, one rank has no sites."""
    torch.manual_seed(0)
    model = Detector().double()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    a, b, c = (torch.rand(count, 3).double() * torch.tensor([6, 5, 2]) for count in (40, 9, 25))
    return model, [(a, a[:0]), (b + 100, b), (c, a)]


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


def train_rank(rank, folder):
    torch.set_num_threads(1)
    rendezvous = (folder / "rendezvous").as_uri()
    dist.init_process_group("gloo", rendezvous, timedelta(seconds=120), world_size=2, rank=rank)
    model, steps = model_and_steps()
    parallel = nn.parallel.DistributedDataParallel(model)
    results = [gradients(model, parallel(clouds[rank])) for clouds in steps]
    samples = list(BalancedDistributedSampler(range(9), costs=range(9), batch_size=2))
    torch.save((results, samples), folder / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()
    os._exit(0)  # as in sparse_ranks.py


@pytest.mark.slow
@needs_gloo
def test_two_ranks_give_the_gradients_of_one_process(tmp_path):
    torch.multiprocessing.spawn(train_rank, (tmp_path,), nprocs=2)
    model, steps = model_and_steps()
    expected = [gradients(model, sum(map(model, clouds)) / 2) for clouds in steps]
    assert all(gradient.any() for step in expected for gradient in step.values())
    for rank in 0, 1:
        results, samples = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(results, expected, rtol=1e-10, atol=1e-12)
        assert samples == balanced(range(9), 2, 2)[rank]


@pytest.mark.slow
@needs_gloo
def test_a_sparse_result_keeps_ranks_in_step_under_every_wrapper(tmp_path):
    sparse_ranks.assert_ranks_stay_in_step(["native", "mx_driving"], tmp_path)


if __name__ == "__main__":
    for setting in (2, 4), (8, 1), (8, 4), (8, 16), (64, 1), (64, 4):
        print("| {} | {} | {:.2f} | {:.2f} |".format(*setting, *imbalance(28672, *setting)))
