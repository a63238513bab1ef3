"""Exports many small calls as one graph, and compares it with torch at other sizes.

A case is a function whose parameters name tensors of `scene`.
"""

import functools
import inspect

import torch
from onnx_graphs import Calling, Session, export

# The batch, the points, the queries and boxes, and the height and width of the maps.
EXAMPLE_SIZES = 2, 23, 7, 6, 9
OTHER_SIZES = (3, 60, 11, 8, 5), (1, 1, 1, 1, 2), (1, 5, 0, 3, 4), (1, 0, 0, 3, 4)


def scene(b, n, m, h, w):
    def cuboids(*shape):
        return torch.rand(*shape, 7) * 2 + torch.tensor([0, 0, -1, 0.5, 0.5, 1, 0])

    def counts(total):
        return torch.linspace(0, total, b + 1).int().diff()

    def below(limit, *shape):
        return torch.randint(max(limit, 1), shape).int()

    corners = torch.rand(m, 2) * 3
    return {
        "xyz": torch.rand(b, n, 3) * 2,
        "feats": torch.randn(b, 4, n),
        "centers": torch.rand(b, m, 3) * 2,
        "neighbours": below(n, b, m, 3),
        "shares": torch.rand(b, m, 3),
        "scene_boxes": cuboids(b, m),
        "points": torch.rand(n, 3) * 2,
        "rows": torch.randn(n, 4),
        "groups": below(m, n).long(),
        "cells": torch.cat([below(3, n, 2), below(1, n, 1), below(b, n, 1)], dim=1),
        "point_counts": counts(n),
        "query_counts": counts(m),
        "boxes": cuboids(m),
        "others": cuboids(n),
        "scores": torch.rand(m),
        "rois": torch.cat([below(b, m, 1), corners, corners + 0.5 + torch.rand(m, 2) * 4], dim=1),
        "maps": torch.randn(b, 4, h, w),
        "offsets": torch.randn(b, 18, h, w),
        "levels": torch.tensor([[h, w]]),
        "value": torch.randn(b, h * w, 2, 2),
        "locations": torch.rand(b, m, 2, 1, 3, 2),
        "weights": torch.rand(b, m, 2, 1, 3),
    }


def _changing_axes(first, second):
    return {
        axis: torch.export.Dim.DYNAMIC for axis in range(first.ndim) if first.size(axis) != second.size(axis)
    }


def assert_exports(cases, other_sizes=OTHER_SIZES):
    """Every axis that changes with the sizes is dynamic."""
    example, second = scene(*EXAMPLE_SIZES), scene(*OTHER_SIZES[0])
    parameters = {name: list(inspect.signature(case).parameters) for name, case in cases.items()}
    used = sorted({each for names in parameters.values() for each in names})

    def run(*tensors):
        given, results = dict(zip(used, tensors, strict=True)), {}
        for name, case in cases.items():
            result = case(*(given[each] for each in parameters[name]))
            for index, each in enumerate([result] if isinstance(result, torch.Tensor) else result):
                results[f"{name}, result {index}"] = each
        return results

    dynamic = [_changing_axes(example[name], second[name]) for name in used]
    model = Calling(run)
    model.layers = torch.nn.ModuleList(case.layer for case in cases.values() if hasattr(case, "layer"))
    graph = export(model, tuple(map(example.get, used)), True, (tuple(dynamic),))
    scatters = [node for node in graph.graph.node if node.op_type == "ScatterND"]
    assert not any(each.s == b"add" for node in scatters for each in node.attribute), "its threads race"
    session = Session(graph)
    for sizes in other_sizes:
        tensors = list(map(scene(*sizes).get, used))
        with torch.no_grad():
            expected = run(*tensors)
        actual = dict(zip(expected, session(*tensors), strict=True))
        torch.testing.assert_close({sizes: actual}, {sizes: expected}, rtol=1e-4, atol=1e-4)
        if sizes == OTHER_SIZES[0]:
            assert not [name for name, result in expected.items() if not result.any()]


def of_layer(layer, call):
    """`call` takes the layer, and then tensors. Offsets that start at zero would hide how they are used."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    case = functools.partial(call, layer.eval())
    case.layer = layer
    return case
