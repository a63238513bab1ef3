import torch
from torch import Tensor


def rank_in_group(groups: Tensor) -> Tensor:
    values, order = groups.sort(stable=True)
    ranks = torch.arange(len(groups), device=groups.device) - torch.searchsorted(values, values)
    return ranks[order.argsort()]
