"""mx_driving's load balancing: a dataset sorts its samples into buckets, and a sampler reads those.

Both samplers are `driveops.data.BalancedDistributedSampler`, so their order differs from the original's.
`dataset.buckets` must be in order of cost and hold each index once, as those of the datasets here do. The
agent datasets, the balanced resize and `get_voxel_number_from_mean_vfe` are not provided.
"""

import itertools
from abc import ABC, abstractmethod
from typing import Any

from driveops.data import BalancedDistributedSampler


class DynamicDataset(ABC):
    """`sorting` sets `sorted_ids`, in order of cost. The user stores `bucketing`'s result as `buckets`."""

    sorted_ids: Any = None
    buckets: Any = None

    @abstractmethod
    def sorting(self) -> Any: ...

    @abstractmethod
    def bucketing(self, *args: Any, **kwargs: Any) -> list[list[int]]: ...


class UniformBucketingDynamicDataset(DynamicDataset):
    def bucketing(self, *, num_buckets: int) -> list[list[int]]:
        _check_positive("num_buckets", num_buckets)
        ids, count = iter(self.sorted_ids), len(self.sorted_ids)
        return [list(itertools.islice(ids, len(range(i, count, num_buckets)))) for i in range(num_buckets)]


class CapacityBucketingDynamicDataset(DynamicDataset):
    def bucketing(self, *, bucket_capacity: int) -> list[list[int]]:
        _check_positive("bucket_capacity", bucket_capacity)
        ids = iter(self.sorted_ids)
        return list(iter(lambda: list(itertools.islice(ids, bucket_capacity)), []))


class PointCloudDynamicDataset(CapacityBucketingDynamicDataset):
    infos: list[dict[str, Any]]

    def sorting(self) -> None:
        """Reorders `infos` itself, the most voxels first."""
        self.infos.sort(key=lambda info: -int(info["voxel_num"]))
        self.sorted_ids = [*range(len(self.infos))]


class DynamicDistributedSampler(BalancedDistributedSampler):
    """A sample's cost is its bucket's number. Matching single samples evens batches of any size."""

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        local_rank: int | None = None,
        local_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
    ) -> None:
        buckets = getattr(dataset, "buckets", None) or []
        placed = sorted((sample, number) for number, bucket in enumerate(buckets) for sample in bucket)
        if [sample for sample, _ in placed] != list(range(len(dataset))):
            raise ValueError(
                f"{type(self).__name__}: dataset.buckets must hold each of the {len(dataset)} indices once, "
                f"got {len(placed)} entries in {len(buckets)} buckets"
            )
        costs = [number for _, number in placed]
        super().__init__(dataset, num_replicas, rank, shuffle, seed, costs=costs, batch_size=1)


class ReplicasDistributedSampler(DynamicDistributedSampler):
    """The same, so its buckets need not have a sample for each rank."""


def _check_positive(argument: str, value: Any) -> None:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"bucketing: {argument} must be a positive integer, got {value!r}")
