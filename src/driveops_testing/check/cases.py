"""The inputs of `driveops check`, drawn by the records' sample builders."""

from collections.abc import Sequence

import torch

from driveops_testing.arguments import FLOATS, Arguments, cast, channels_last
from driveops_testing.opinfo import CheckCase, OpInfo


def cases_of(op: OpInfo) -> Sequence[CheckCase]:
    if op.check_cases is not None:
        return op.check_cases
    cases = [CheckCase(options=options) for options in op.options]
    if "channels" in op.sizes:  # kernels differ for whole vectors of channels, and for innermost channels
        cases += [CheckCase({"channels": 20}, channels_last=last) for last in (False, True)]
    return cases


def in_each_dtype(op: OpInfo, case: CheckCase) -> dict[torch.dtype, Arguments]:
    """One draw, by the dtype of the main input. Positions stay float32 beside halves, as under autocast."""
    drawn = case.edit(op.sample_inputs_func(**op.sizes | case.sizes) | case.options)
    main = next(iter(drawn))
    if case.channels_last:
        drawn[main] = channels_last(drawn[main], op.channel_axis)
    narrowed = {name: drawn[name] for name in (main, *op.like_main, *case.like_main)}
    return {
        dtype: cast(drawn, torch.promote_types(dtype, torch.float32)) | cast(narrowed, dtype)
        for dtype in FLOATS
    }
