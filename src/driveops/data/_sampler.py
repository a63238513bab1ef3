from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from driveops._arguments import as_ints

_NAME = "BalancedDistributedSampler"

# Batches are matched within pools of steps. A larger pool matches them better, but a single pool would put
# the same batches of one sample together in every epoch.
_MAX_STEPS_PER_POOL = 128
_MIN_POOLS = 4


class BalancedDistributedSampler(DistributedSampler[int]):
    """A `DistributedSampler` whose ranks get batches of similar cost in the same step.

    It draws random batches, sorts them by total cost within pools of up to 128 steps, gives neighbours to the
    ranks of one step, and shuffles the steps. An epoch takes O(n log n) time, and the ranks do not
    communicate. Call `set_epoch` before each epoch. The other arguments are those of `DistributedSampler`.

    - An epoch has the same samples as with `DistributedSampler`: all of them, with a few repeated so that the
      ranks get equally many, or a few left out with `drop_last`. A last, shorter batch is not balanced.
    - A rank's batch stays random, but **the batches of one step are alike in cost**. The averaged gradient
      and `SyncBatchNorm` see a less mixed sample, most of all at a batch size of 1. The effect on accuracy
      has not been measured.
    - Without `shuffle` all epochs are the same, but not in the dataset's order.

    Args:
        costs: a finite number of at least 0 for each sample, such as its voxels or agents. A sequence, array
            or tensor, the same on all ranks.
        batch_size: that of each rank's `DataLoader`.

    Example:
        >>> costs = [1, 90, 80, 2]
        >>> for rank in 0, 1:
        ...     sampler = BalancedDistributedSampler(range(4), 2, rank, False, costs=costs, batch_size=1)
        ...     print([costs[sample] for sample in sampler])
        [1, 90]
        [2, 80]
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        *,
        costs: Sequence[float] | Tensor,
        batch_size: int,
    ) -> None:
        super().__init__(dataset, num_replicas, rank, shuffle, seed, drop_last)
        self._costs = _checked_costs(costs, len(dataset))
        (self._batch_size,) = as_ints(_NAME, "batch_size", [batch_size])
        if self._batch_size < 1:
            raise ValueError(f"{_NAME}: batch_size must be at least 1, got {batch_size}")

    def __iter__(self) -> Iterator[int]:
        if not self.num_samples:
            return iter(())
        generator = torch.Generator().manual_seed(self.seed + self.epoch)

        def permutation(count: int) -> Tensor:
            if self.shuffle:
                return torch.randperm(count, generator=generator, device="cpu")
            return torch.arange(count, device="cpu")

        # Repeated or cut to a multiple of the ranks.
        samples = permutation(len(self._costs)).repeat(-(-self.total_size // len(self._costs)))
        num_steps = self.num_samples // self._batch_size
        in_full_steps = num_steps * self.num_replicas * self._batch_size
        batches = samples[:in_full_steps].view(-1, self._batch_size)
        last_batch = samples[in_full_steps : self.total_size][self.rank :: self.num_replicas]

        steps_per_pool = min(max(num_steps // _MIN_POOLS, 2), _MAX_STEPS_PER_POOL)
        by_cost = [
            pool[self._costs[pool].sum(1).argsort(stable=True)]
            for pool in batches.split(steps_per_pool * self.num_replicas)
        ]
        steps = torch.cat(by_cost).view(num_steps, self.num_replicas, self._batch_size)
        # Ranks take turns, so that none always has the heaviest batch of its step.
        turns = (torch.arange(num_steps, device="cpu") + self.rank) % self.num_replicas
        return iter(steps[permutation(num_steps), turns].flatten().tolist() + last_batch.tolist())


def _checked_costs(costs: Any, num_samples: int) -> Tensor:
    try:
        values = torch.tensor(
            costs.tolist() if hasattr(costs, "tolist") else costs, dtype=torch.float64, device="cpu"
        )
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{_NAME}: costs must be a sequence of real numbers ({error})") from None
    if values.shape != (num_samples,):
        raise ValueError(f"{_NAME}: costs must be [{num_samples}], one per sample, got {list(values.shape)}")
    if bad := (~values.isfinite() | (values < 0)).nonzero()[:1].flatten().tolist():
        raise ValueError(
            f"{_NAME}: costs must be finite and at least 0, got {values[bad[0]].item()} for sample {bad[0]}"
        )
    return values
