"""The values of those arguments of an operator that follow from the model's buffers and parameters alone.

The exporter gives a translation no values, and its own folding stops at 8,192 elements. So this finds the
program among the callers' variables. If it is not there, nothing counts as a constant.
"""

import functools
import inspect
import operator
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import fx


class _NotConstantError(Exception):
    pass


def constant_arguments(target: Any, positions: slice) -> list[Any] | None:
    """Of the call of `target` that is being translated, or None if one of them follows an input."""
    program = _callers_variable(lambda each: isinstance(each, torch.export.ExportedProgram))
    call = _callers_variable(lambda each: isinstance(each, fx.Node) and each.target is target)
    if program is None or call is None or call.graph is not program.graph:
        return None
    names = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    stored = program.state_dict | program.constants

    @functools.cache
    def evaluate(node: Any) -> Any:
        if node.op == "placeholder":
            tensor = stored.get(names[node.name])
            if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta:
                return tensor.detach()
        elif _repeats(node.target):
            arguments, keywords = fx.map_arg((node.args, node.kwargs), evaluate)
            return node.target(*arguments, **keywords)
        raise _NotConstantError

    try:
        return list(fx.map_arg(call.args[positions], evaluate))
    except (_NotConstantError, RecursionError):
        return None


def _repeats(target: Any) -> bool:
    """Whether it is an operator that draws no random numbers."""
    is_operator = hasattr(target, "tags") and torch.Tag.nondeterministic_seeded not in target.tags
    return is_operator or target is operator.getitem


def _callers_variable(matches: Callable[[Any], bool]) -> Any:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    exporter = (frame for frame in frames if frame.f_globals.get("__name__", "").startswith("torch.onnx."))
    return next((each for frame in exporter for each in frame.f_locals.values() if matches(each)), None)
