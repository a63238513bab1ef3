"""Seeded cost matrices whose assignments are easy to get wrong. Each has one that is feasible."""

import torch


def _forbidden(rows, columns):
    allowed = (torch.rand(rows, columns) < 0.3) | torch.eye(rows, columns).bool()[torch.randperm(rows)]
    return torch.randint(4, (rows, columns)).double().where(allowed, torch.inf)


def _coinciding(rows, columns):
    """Distances in float32, between queries and boxes of which many are the same."""
    queries, boxes = (torch.randn(n // 2 + 1, 3)[torch.randint(n // 2 + 1, (n,))] for n in (rows, columns))
    return torch.cdist(queries, boxes, p=1)


KINDS = {
    "normal": lambda *size: torch.randn(size, dtype=torch.float64),
    "two values": lambda *size: torch.randint(2, size).float(),
    "tenths": lambda *size: torch.randint(-9, 9, size).double() / 10,  # whose sums tie but for their rounding
    "products": lambda rows, columns: torch.arange(rows).outer(torch.arange(columns)).float(),  # long paths
    "sums": lambda rows, columns: (
        torch.rand(rows, 1).double() / 3 + torch.rand(columns)
    ),  # all nearly optimal
    "penalties": lambda *size: torch.rand(size).where(torch.rand(size) < 0.3, 1e8),
    "forbidden": _forbidden,
    "coinciding": _coinciding,
}
