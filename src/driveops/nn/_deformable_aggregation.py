from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from driveops._arguments import as_floats
from driveops.camera._deformable_aggregation import deformable_aggregation
from driveops.camera._project_points import project_points
from driveops.nn._camera_queries import (
    check_queries,
    nan_where_unprojected,
    packed_pyramid,
    shared_or,
    widened,
)
from driveops.nn._checks import check_counts, check_shape, finite_numbers
from driveops.nn._constants import Device, ModuleWithConstants

_NAME = "DeformableAggregation"
_CENTER_AND_FACES = (
    (0, 0, 0), (0.45, 0, 0), (-0.45, 0, 0), (0, 0.45, 0), (0, -0.45, 0), (0, 0, 0.45), (0, 0, -0.45)
)  # fmt: skip


class DeformableAggregation(ModuleWithConstants):
    """Sparse4D's layer: each query has an anchor box, and gathers image features at the box's key points.

    Some key points are fixed in the box, and the query predicts the others. It also predicts a weight for
    each point, camera and level, by one softmax for each group of channels. A point that a camera does not
    see adds nothing. The result includes dropout and the residual connection.

    The key points and their projections are float32 or more, under autocast and in a half module too.

    Args:
        embed_dims: channels E of queries and feature maps.
        num_groups: G, which divides E.
        num_levels: L.
        num_cameras: N. Each has its own weights, so keep their order.
        fixed_points: offsets from the box's centre along its own axes, as fractions of its length, width and
            height. Default: the centre, and a point near the middle of each face.
        num_learned_points: the further points, which lie inside the box.
        dropout: its probability, on the result.
        point_dropout: the probability that training hides a key point from a camera.

    Example:
        >>> layer = DeformableAggregation(16, num_groups=2, num_levels=1, num_cameras=1)
        >>> query, boxes = torch.ones(1, 1, 16), torch.tensor([[[0, 0, 9, 4, 2, 1.5, 0.3]]])
        >>> camera = torch.eye(3)[None, None], torch.eye(4)[None, None]
        >>> layer(query, [torch.ones(1, 1, 16, 3, 5)], boxes, *camera, image_size=(3, 5)).shape
        torch.Size([1, 1, 16])
    """

    fixed_points: Tensor

    def __init__(
        self,
        embed_dims: int = 256,
        num_groups: int = 8,
        num_levels: int = 4,
        num_cameras: int = 6,
        *,
        fixed_points: Sequence[Sequence[float]] | Tensor = _CENTER_AND_FACES,
        num_learned_points: int = 6,
        dropout: float = 0.0,
        point_dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_counts(_NAME, 1, embed_dims=embed_dims, num_levels=num_levels, num_cameras=num_cameras)
        if num_groups < 1 or embed_dims % num_groups:
            raise ValueError(f"{_NAME}: num_groups must be a divisor of {embed_dims}, got {num_groups}")
        fixed = [finite_numbers(_NAME, "fixed_points", point) for point in as_floats(fixed_points)]
        if any(len(point) != 3 for point in fixed):
            raise ValueError(f"{_NAME}: fixed_points must be [count, 3], got {fixed}")
        check_counts(_NAME, 0 if fixed else 1, num_learned_points=num_learned_points)
        self.embed_dims, self.num_groups = embed_dims, num_groups
        self.num_levels, self.num_cameras = num_levels, num_cameras
        self.num_points = len(fixed) + num_learned_points
        self.register_constant("fixed_points", fixed, device)
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        self.learned_points = (
            nn.Linear(embed_dims, num_learned_points * 3, **factory) if num_learned_points else None
        )
        num_weights = self.num_points * num_cameras * num_levels * num_groups
        self.attention_weights = nn.Linear(embed_dims, num_weights, **factory)
        self.output_proj = nn.Linear(embed_dims, embed_dims, **factory)
        self.dropout, self.point_dropout = nn.Dropout(dropout), nn.Dropout(point_dropout)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """All samples weigh the same."""
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        nn.init.xavier_uniform_(self.output_proj.weight)
        if self.learned_points is not None:
            nn.init.xavier_uniform_(self.learned_points.weight)
            nn.init.uniform_(self.learned_points.bias, -1, 1)  # apart, even for queries that start at 0

    def forward(
        self,
        query: Tensor,
        feature_maps: Sequence[Tensor],
        boxes: Tensor,
        intrinsics: Tensor,
        camera_to_ego: Tensor,
        *,
        image_size: Sequence[int],
        image_augmentation: Tensor | None = None,
        bev_augmentation: Tensor | None = None,
        query_pos: Tensor | None = None,
        identity: Tensor | None = None,
    ) -> Tensor:
        """Returns `[B, Q, E]`. A query whose box has a NaN is NaN, and on CUDA so is one of a refused camera.

        Args:
            query: `[B, Q, E]`.
            feature_maps: L levels of `[B, N, E, H, W]`. Or the three results of `driveops.pack_feature_maps`,
                so that several layers share one copy.
            boxes: `[B or 1, Q, 7]`: x, y and z of the centre, length, width, height and yaw.
            intrinsics: this and the next four are as for `driveops.project_points`.
            query_pos: `[B or 1, Q, E]`, such as the box's embedding: added to `query` to predict the weights.
            identity: `[B, Q, E]`: what is added to the result. Default: `query`.
        """
        check_queries(_NAME, self.embed_dims, query, query_pos, identity)
        features, shapes, starts = packed_pyramid(_NAME, feature_maps, query, intrinsics, self.num_levels)
        if shapes.shape[0] != self.num_cameras:
            raise ValueError(
                f"{_NAME}: feature_maps must be of N={self.num_cameras} cameras, got {shapes.shape[0]}"
            )
        locations, depth, _ = project_points(
            self.key_points(query, boxes),
            intrinsics,
            camera_to_ego,
            image_size=image_size,
            image_augmentation=image_augmentation,
            bev_augmentation=bev_augmentation,
        )
        weights = self._weights(query if query_pos is None else query + query_pos)
        gathered = deformable_aggregation(features, shapes, starts, locations, weights)
        update: Tensor = self.dropout(self.output_proj(nan_where_unprojected(gathered, depth)))
        return update + (query if identity is None else identity)

    def key_points(self, query: Tensor, boxes: Tensor) -> Tensor:
        """`[B, Q, P, 3]`, in the boxes' frame: the fixed points, and then the learned ones."""
        check_queries(_NAME, self.embed_dims, query, None, None)
        check_shape(
            _NAME, "boxes", boxes, shared_or(("B", query.shape[0]), boxes), ("Q", query.shape[1]), ("", 7)
        )
        boxes = widened(boxes)[:, :, None]
        fractions = self.fixed_points.to(boxes.dtype).view(-1, 3).expand(*query.shape[:2], -1, 3)
        if self.learned_points is not None:
            learned = self.learned_points(query).to(boxes.dtype).unflatten(2, (-1, 3)).sigmoid() - 0.5
            fractions = torch.cat([fractions, learned], dim=2)
        along, across, up = (fractions * boxes[..., 3:6]).unbind(3)
        cos, sin = boxes[..., 6].cos(), boxes[..., 6].sin()
        return boxes[..., :3] + torch.stack(
            [along * cos - across * sin, along * sin + across * cos, up], dim=3
        )

    def _weights(self, query: Tensor) -> Tensor:
        """`[B, Q, P, N, L, G]`."""
        logits = widened(self.attention_weights(query)).unflatten(2, (-1, self.num_groups))
        weights: Tensor = logits.softmax(dim=2).unflatten(
            2, (self.num_points, self.num_cameras, self.num_levels)
        )
        if self.point_dropout.training and self.point_dropout.p > 0:
            weights = weights * self.point_dropout(weights.new_ones(*weights.shape[:4], 1, 1))
        return weights
