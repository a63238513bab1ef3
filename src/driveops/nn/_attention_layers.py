from typing import Any

import torch
from torch import nn

from driveops.nn._constants import Device


class AttentionLayers(nn.Module):
    """The four linear layers of a deformable attention, under the names that mmcv gives them."""

    def __init__(
        self,
        embed_dims: int,
        value_dims: int,
        num_heads: int,
        num_levels: int,
        num_points: int,
        dropout: float,
        device: Device,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or value_dims % num_heads:
            raise ValueError(
                f"{type(self).__name__}: num_heads must be a divisor of {value_dims}, got {num_heads}"
            )
        self.embed_dims = embed_dims
        self.num_heads, self.num_levels, self.num_points = num_heads, num_levels, num_points
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        self.sampling_offsets = nn.Linear(embed_dims, num_heads * num_levels * num_points * 2, **factory)
        self.attention_weights = nn.Linear(embed_dims, num_heads * num_levels * num_points, **factory)
        self.value_proj = nn.Linear(embed_dims, value_dims, **factory)
        self.output_proj = nn.Linear(value_dims, embed_dims, **factory)
        self.dropout = nn.Dropout(dropout)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Each head looks its own way, with point p on the square p + 1 pixels out. All weigh the same."""
        for parameter in self.parameters():
            parameter.zero_()
        nn.init.xavier_uniform_(self.value_proj.weight)
        nn.init.xavier_uniform_(self.output_proj.weight)
        angles = torch.arange(self.num_heads, device="cpu") * (2 * torch.pi / self.num_heads)
        directions = torch.stack([angles.cos(), angles.sin()], dim=1)[:, None, None]
        rays = (
            directions
            / directions.abs().amax(dim=3, keepdim=True)
            * torch.arange(1, self.num_points + 1, device="cpu")[:, None]
        )
        self.sampling_offsets.bias.copy_(rays.expand(-1, self.num_levels, -1, -1).flatten())
