"""Computes the cells of a fixed rig during the export, so that its graph needs no float64.

The exporter's own folding stops at 8,192 elements.
"""

import sys

from onnxscript import ir, optimizer

from driveops.onnx._value import Value

_MARK = "driveops.fold"


def folded_if_constant(value: Value) -> Value:
    """Marks it for `fold_marked`. Its node must be one that the optimizer does not rewrite."""
    value.raw.producer().metadata_props[_MARK] = "1"
    return value


def fold_marked(model: ir.Model) -> None:
    """In place. Of a value that follows an input no step is folded, since that would only swell the file."""
    marked = [node for node in model.graph if _MARK in node.metadata_props]
    steps = {step for node in marked for step in _constant_steps(node)}
    if steps:
        optimizer.fold_constants(model, should_fold=steps.__contains__, output_size_limit=sys.maxsize)
        optimizer.remove_unused_nodes(model)


def _constant_steps(last: ir.Node) -> set[ir.Node]:
    """The nodes that lead up to it, or none if one of them reads an input of the graph."""
    steps, pending = {last}, [last]
    while pending:
        node = pending.pop()
        if any(each is not None and each.is_graph_input() for each in node.inputs):
            return set()
        pending += set(node.predecessors()) - steps
        steps.update(node.predecessors())
    return steps
