"""Feeding several ranks with samples whose cost varies."""

from driveops.data._sampler import BalancedDistributedSampler

__all__ = ["BalancedDistributedSampler"]
