from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.camera._attention import deformable_attention
from driveops.camera._conditions import require_if_readable
from driveops.camera._level_tables import consecutive_starts
from driveops.camera._project_points import FAR_OUTSIDE, project_points
from driveops.nn._attention_layers import AttentionLayers
from driveops.nn._camera_queries import (
    check_queries,
    nan_where_unprojected,
    packed_pyramid,
    shared_or,
    widened,
)
from driveops.nn._checks import check_counts, check_shape, checked_grid
from driveops.nn._constants import Device
from driveops.nn._query_lists import QueryLists

_NAME = "SpatialCrossAttention"


class SpatialCrossAttention(AttentionLayers):
    """BEVFormer's attention from queries in 3-D to the images, averaged over the cameras that see each query.

    A query has Z reference points, such as a pillar over its BEV cell, and a camera sees it if it sees any of
    them. In each such camera the query attends around their projections, as in
    `MultiScaleDeformableAttention`. The result includes dropout and the residual connection.

    The layer never waits for a GPU, and reads no features for a camera that does not see a query. Each camera
    has a list of the queries that it sees. On the CPU in eager mode, the lists are as long as the longest
    needs. On a GPU or in a graph their length must be known beforehand, so it is `capacity`, or else Q.

    Args:
        embed_dims: channels E of queries and feature maps.
        num_heads: M, which divides E.
        num_levels: L.
        num_points: P, for each head and level. It is a multiple of Z, and point p lies around reference
            point `p % Z`.
        capacity: the most queries of a sample that one camera may see. Time and memory of the sampling follow
            it. Past it the layer raises `ValueError`, and on CUDA or in a graph the sample's result is NaN.
        dropout: its probability.

    Example:
        >>> layer = SpatialCrossAttention(16, num_heads=2, num_levels=1)
        >>> pillars = layer.bev_reference_points((-3, -3, 1, 3, 3, 5), grid_size=(4, 2, 3))
        >>> camera = torch.eye(3)[None, None], torch.eye(4)[None, None]
        >>> query, feature_maps = torch.ones(1, 6, 16), [torch.ones(1, 1, 16, 3, 5)]
        >>> layer(query, feature_maps, pillars, *camera, image_size=(3, 5)).shape
        torch.Size([1, 6, 16])
    """

    def __init__(
        self,
        embed_dims: int = 256,
        num_heads: int = 8,
        num_levels: int = 4,
        num_points: int = 8,
        *,
        capacity: int | None = None,
        dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        check_counts(_NAME, 1, embed_dims=embed_dims, num_levels=num_levels, num_points=num_points)
        if capacity is not None:
            check_counts(_NAME, 1, capacity=capacity)
        super().__init__(embed_dims, embed_dims, num_heads, num_levels, num_points, dropout, device, dtype)
        self.capacity = capacity

    @staticmethod
    def bev_reference_points(
        point_range: Sequence[float], grid_size: Sequence[int], *, device: Device = None
    ) -> Tensor:
        """`[1, Y * X, Z, 3]`, float32: the centres of the cells of `driveops.lift_splat`'s grid `(Z, Y, X)`.

        Call it in each forward pass, which is cheap. In a buffer, `.half()` would round the points.
        """
        bounds, sizes = checked_grid(_NAME, point_range, grid_size)
        x, y, z = (
            low + (torch.arange(count, dtype=torch.float32, device=device) + 0.5) * ((high - low) / count)
            for low, high, count in zip(bounds[:3], bounds[3:], sizes[::-1], strict=True)
        )
        y, x, z = torch.meshgrid(y, x, z, indexing="ij")
        return torch.stack([x, y, z], dim=3).flatten(0, 1)[None]

    def forward(
        self,
        query: Tensor,
        feature_maps: Sequence[Tensor],
        reference_points: Tensor,
        intrinsics: Tensor,
        camera_to_ego: Tensor,
        *,
        image_size: Sequence[int],
        image_augmentation: Tensor | None = None,
        bev_augmentation: Tensor | None = None,
        query_pos: Tensor | None = None,
        identity: Tensor | None = None,
    ) -> Tensor:
        """Returns `[B, Q, E]`. A query with a NaN point is NaN, and on CUDA so is one of a refused camera.

        Args:
            query: `[B, Q, E]`.
            feature_maps: L levels of `[B, N, E, H, W]`, with any embeddings of cameras and levels added. Or
                the three results of `driveops.pack_feature_maps`, so that several layers share one copy.
            reference_points: `[B or 1, Q, Z, 3]`, in metres. Z is 1 for a query that is a single point.
            intrinsics: this and the next four are as for `driveops.project_points`.
            query_pos: `[B or 1, Q, E]`: what is added to `query` before the predictions.
            identity: `[B, Q, E]`: what is added to the result. Default: `query`.
        """
        check_queries(_NAME, self.embed_dims, query, query_pos, identity)
        self._check_references(query, reference_points)
        pyramid = packed_pyramid(_NAME, feature_maps, query, intrinsics, self.num_levels)
        references, depth, visible = project_points(
            reference_points.expand(query.shape[0], -1, -1, -1),
            intrinsics,
            camera_to_ego,
            image_size=image_size,
            image_augmentation=image_augmentation,
            bev_augmentation=bev_augmentation,
        )
        seen = visible.any(dim=2).mT  # [B, N, Q]
        references = references.permute(0, 3, 1, 2, 4).where(seen[..., None, None], FAR_OUTSIDE)
        means = self._attend(query if query_pos is None else query + query_pos, pyramid, references, seen)
        update: Tensor = self.dropout(self.output_proj(nan_where_unprojected(means, depth)))
        return update + (query if identity is None else identity)

    def extra_repr(self) -> str:
        return f"capacity={self.capacity}"

    def _check_references(self, query: Tensor, points: Tensor) -> None:
        axes = shared_or(("B", query.shape[0]), points), ("Q", query.shape[1]), ("Z", None), ("", 3)
        check_shape(_NAME, "reference_points", points, *axes)
        if points.shape[2] == 0 or self.num_points % points.shape[2]:
            raise ValueError(
                f"{_NAME}: reference_points must be of a Z that divides num_points={self.num_points}, "
                f"got {list(points.shape)}"
            )

    def _attend(self, query: Tensor, pyramid: Sequence[Tensor], references: Tensor, seen: Tensor) -> Tensor:
        """The mean over the cameras, `[B, Q, E]`, from `references` `[B, N, Q, Z, 2]`."""
        batch_size, num_cameras, _, num_references, _ = references.shape
        heads_and_levels = self.num_heads, self.num_levels
        features, shapes, starts = _per_camera(*pyramid)
        value = self.value_proj(features).unflatten(2, (self.num_heads, -1))
        sides = shapes.flip(1).clamp(min=1)[None, :, None].expand(*heads_and_levels, self.num_points, 2)
        offsets = widened(self.sampling_offsets(query)) / sides.flatten()
        weights = widened(self.attention_weights(query)).unflatten(2, (self.num_heads, -1)).softmax(dim=3)

        lists = QueryLists(_NAME, seen, self.capacity)
        offsets = lists.gather(offsets).unflatten(3, (*heads_and_levels, -1, num_references, 2))
        locations = lists.select(references)[:, :, :, None, None, None] + offsets
        samples = batch_size * num_cameras, lists.length, *heads_and_levels, self.num_points
        attended = deformable_attention(
            value, shapes, starts, locations.reshape(*samples, 2), lists.gather(weights).reshape(samples)
        )
        sums = lists.sum(widened(attended).unflatten(0, (batch_size, num_cameras)))
        return (sums / seen.sum(dim=1).clamp(min=1)[..., None]).to(attended.dtype)


def _per_camera(features: Tensor, shapes: Tensor, starts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From a packed pyramid to a batch of cameras, `[B * N, S / N, E]`, and the tables that they share."""
    num_cameras = shapes.shape[0]
    expected_starts, num_pixels = consecutive_starts(shapes)
    is_regular = (shapes == shapes[:1]).all() & (starts == expected_starts).all()
    is_regular &= num_pixels == features.shape[1]
    require_if_readable(
        is_regular,
        f"{_NAME}: feature_maps must be laid out as by pack_feature_maps, with the same sizes in all "
        "cameras, got other tables",
    )
    by_camera = features.unflatten(1, (num_cameras, features.shape[1] // max(num_cameras, 1))).flatten(0, 1)
    # The first camera's tables, or zeros if there is none.
    return by_camera, shapes[:1].sum(dim=0), starts[:1].sum(dim=0).where(is_regular, -1)
