import torch
from harness import Spec


def draw_sites(count, *sizes):
    """Distinct, in no order."""
    cells = torch.randperm(torch.Size(sizes).numel())[:count]
    return (
        torch.stack(torch.unravel_index(cells, sizes), dim=1) if count else torch.zeros(0, len(sizes)).long()
    )


def draw_rules(taps, outputs, inputs):
    """Up to two thirds name a row, and no tap names one twice."""
    rows = torch.rand(taps, max(inputs, outputs) * 3 // 2 + 1).argsort()[:, :outputs]
    return rows.where(rows < inputs, -1 - rows % 2)


def _sites(sites, batch, depth, height, width):
    shape = depth, height, width
    return {
        "coords": draw_sites(min(sites, batch * depth * height * width), batch, *shape),
        "spatial_shape": shape,
        "batch_size": batch,
        "kernel_size": (3, 1, 3),
    }


def _with_padding(arguments):
    """In place of every third site."""
    arguments["coords"][1::3] = -1
    return arguments | {"padded": True}


def rule_spec(name, settings, options, **fields):
    finish = _with_padding if fields.get("label") == "padded" else dict
    return Spec(
        name,
        lambda **sizes: finish(_sites(**sizes) | settings),
        sizes={"sites": 70, "batch": 2, "depth": 4, "height": 5, "width": 6},
        large={"sites": 3000, "depth": 9, "height": 20, "width": 31},
        options=options,
        exact=True,
        **fields,
    )
