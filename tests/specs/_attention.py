import torch
from harness import Spec


def attention_spec(name, locations, **others):
    """`locations(*sizes)` draws them."""

    def build(batch, queries, heads, channels, levels, points, height, width):
        """Unused rows lie between the maps."""
        shapes = torch.tensor([[height >> level, (width >> level) + level] for level in range(levels)])
        rows = shapes.long().view(levels, 2).prod(dim=1) + 1
        return {
            "value": torch.randn(batch, int(rows.sum()), heads, channels, dtype=torch.float64),
            "spatial_shapes": shapes.long().view(levels, 2),
            "level_start_index": rows.cumsum(0) - rows + 1,
            "sampling_locations": locations(batch, queries, heads, levels, points, 2),
            "weights": torch.randn(batch, queries, heads, levels, points, dtype=torch.float64),
        }

    sizes = {"batch": 2, "queries": 7, "heads": 3, "channels": 5, "levels": 2, "points": 4}
    return Spec(
        name,
        build,
        sizes=sizes | {"height": 6, "width": 9},
        large={"batch": 1, "queries": 300, "heads": 2, "channels": 16, "height": 30, "width": 44},
        channel_axis=-1,
        atomics=True,
        **others,
    )
