import torch

from specs._points import grouping, grouping_spec


def build(**sizes):
    arguments = grouping(**sizes)
    return arguments | {"weights": torch.randn(arguments["indices"].shape, dtype=torch.float64)}


SPEC = grouping_spec("interpolate_points", build, variables=("features", "weights"))
