import torch
from torch import Tensor

from driveops._gradients import check_tensors
from driveops._torch_internals import assert_async
from driveops.camera._attention import deformable_attention
from driveops.camera._conditions import is_readable
from driveops.camera._level_tables import Table, level_tables
from driveops.nn._attention_layers import AttentionLayers
from driveops.nn._constants import Device

_NAME = "MultiScaleDeformableAttention"


class MultiScaleDeformableAttention(AttentionLayers):
    """Deformable DETR's attention layer, which loads the state dicts of mmcv's and gives its results.

    Each query predicts where its heads look around its reference points, and with what weights. The result
    includes dropout and the residual connection. The layer takes neither mmcv's `im2col_step` nor its config
    arguments.

    Args:
        embed_dims: channels E of queries and values.
        num_heads: M, which divides the projected values' channels.
        num_levels: L.
        num_points: P, for each head and level.
        dropout: its probability.
        batch_first: whether queries and values are `[B, count, E]`, and not `[count, B, E]`. **The default is
            false**, as in mmcv. The other arguments are always batch-first.
        value_proj_ratio: channels of the projected values, as a fraction of E.

    Example:
        >>> layer = MultiScaleDeformableAttention(16, num_heads=2, num_levels=1, batch_first=True)
        >>> query, references = torch.ones(1, 6, 16), torch.rand(1, 6, 1, 2)
        >>> layer(query, reference_points=references, spatial_shapes=[(2, 3)]).shape
        torch.Size([1, 6, 16])
    """

    def __init__(
        self,
        embed_dims: int = 256,
        num_heads: int = 8,
        num_levels: int = 4,
        num_points: int = 4,
        *,
        dropout: float = 0.1,
        batch_first: bool = False,
        value_proj_ratio: float = 1.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        value_dims = int(embed_dims * value_proj_ratio)
        super().__init__(embed_dims, value_dims, num_heads, num_levels, num_points, dropout, device, dtype)
        self.batch_first = batch_first

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        identity: Tensor | None = None,
        query_pos: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        *,
        reference_points: Tensor,
        spatial_shapes: Table,
        level_start_index: Table | None = None,
        key_pos: Tensor | None = None,
        attn_mask: None = None,
    ) -> Tensor:
        """Returns a tensor with the shape of `query`.

        Args:
            query: Q queries.
            key: not used, since the queries choose where to look. It keeps the order of other attention
                layers' arguments, and is refused without a `value` unless it is `query`.
            value: the S pixels of all maps. Default: `query`.
            identity: what is added to the result. Default: `query`.
            query_pos: what is added to `query` before the predictions.
            key_padding_mask: `[B, S]`, true for the pixels that count as 0.
            reference_points: `[B, Q, L, 2]`: x and y as fractions of each map, around which offsets are in
                pixels. Or `[B, Q, L, 4]`, with a box's width and height, of which an offset of P is half.
            spatial_shapes: `[L, 2]`, a tensor or a list: height and width of each map.
            level_start_index: `[L]`: the first pixel of each map. Default: each follows the one before.
            key_pos: not used, like `key`. Transformer layers pass it to any attention.
            attn_mask: must be None, since there are no pairs of a query and a key to mask.

        Raises:
            ValueError: if the maps do not fill `value`, each pixel once; a RuntimeError if
                `level_start_index` is given. For tables on CUDA, the result is NaN instead.
        """
        if key is not None and key is not query and value is None:
            raise ValueError(
                f"{_NAME}: value must be given with a key, which is not used, got None. "
                "Pass the maps as value=..., or no key for attention to the queries"
            )
        if attn_mask is not None:
            raise ValueError(
                f"{_NAME}: attn_mask must be None, got a {type(attn_mask).__name__}. "
                "To hide pixels, pass key_padding_mask"
            )
        value = query if value is None else value
        identity = query if identity is None else identity
        query = query if query_pos is None else query + query_pos
        if not self.batch_first:
            query, value = query.transpose(0, 1), value.transpose(0, 1)
        self._check_references(query, reference_points)
        shapes, starts = level_tables(_NAME, value, spatial_shapes, level_start_index)
        check_tensors(_NAME, spatial_shapes=shapes, level_start_index=starts)
        locations = self._locations(query, reference_points, shapes)
        if level_start_index is not None:
            starts = _checked_starts(shapes, starts, value.shape[1])
        value = self.value_proj(value)
        if key_padding_mask is not None:
            value = value.masked_fill(key_padding_mask[..., None], 0)
        weights = self.attention_weights(query).unflatten(2, (self.num_heads, -1)).softmax(dim=3)
        attended = deformable_attention(
            value.unflatten(2, (self.num_heads, -1)),
            shapes,
            starts,
            locations,
            weights.unflatten(3, (self.num_levels, self.num_points)),
        )
        output = self.output_proj(attended)
        output = output if self.batch_first else output.transpose(0, 1)
        result: Tensor = identity + self.dropout(output)
        if result.shape != output.shape:
            raise ValueError(
                f"{_NAME}: identity must be {list(output.shape)} like query, got {list(identity.shape)}"
            )
        return result

    def _check_references(self, query: Tensor, reference_points: Tensor) -> None:
        if reference_points.dim() != 4 or reference_points.shape[3] not in (2, 4):
            raise ValueError(
                f"{_NAME}: reference_points must be [B, Q, L, 2 or 4], got {list(reference_points.shape)}"
            )
        if any(reference_points.shape[axis] not in (1, query.shape[axis]) for axis in (0, 1)):
            raise ValueError(
                f"{_NAME}: reference_points must be [B={query.shape[0]}, Q={query.shape[1]}, L, 2 or 4], got "
                f"{list(reference_points.shape)}. With batch_first={self.batch_first}, query is "
                + ("[B, Q, E]" if self.batch_first else "[Q, B, E]")
            )

    def _locations(self, query: Tensor, reference_points: Tensor, spatial_shapes: Tensor) -> Tensor:
        if spatial_shapes.shape != (self.num_levels, 2):
            raise ValueError(
                f"{_NAME}: spatial_shapes must be [{self.num_levels}, 2], got {list(spatial_shapes.shape)}"
            )
        offsets: Tensor = self.sampling_offsets(query).unflatten(
            2, (self.num_heads, self.num_levels, self.num_points, 2)
        )
        # Half types cannot tell the pixels of a large map apart.
        offsets = offsets.to(torch.promote_types(offsets.dtype, torch.float32))
        references = reference_points[:, :, None, :, None]
        if reference_points.shape[3] == 2:
            return references + offsets / spatial_shapes.flip(1)[:, None]
        return references[..., :2] + offsets * references[..., 2:] / (2 * self.num_points)


def _checked_starts(spatial_shapes: Tensor, starts: Tensor, num_pixels: int) -> Tensor:
    """`starts` if the maps fill `num_pixels` rows, in any order. Otherwise -1, which the operator refuses."""
    if starts.shape != spatial_shapes.shape[:1]:
        raise ValueError(
            f"{_NAME}: level_start_index must be [{len(spatial_shapes)}], got {list(starts.shape)}"
        )
    sizes = spatial_shapes[:, 0] * spatial_shapes[:, 1]
    ends = starts + sizes
    shared = (torch.minimum(ends, ends[:, None]) - torch.maximum(starts, starts[:, None])).clamp(min=0)
    fills = (sizes.sum() == num_pixels) & (shared.sum() == num_pixels)  # each shares rows with itself only
    if is_readable(fills):
        assert_async(
            fills,
            f"{_NAME}: spatial_shapes must be maps of as many pixels as value has, "
            "and level_start_index must put each after another",
        )
    return starts.where(fills, -1)
