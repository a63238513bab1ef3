"""Graphs that users have exported keep running.

`stored/` has exports that between them hold every node, each with its inputs and the reference's results.
Never write those files again: add a pair for new nodes.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx_graphs import Session

import driveops
from driveops.onnx._nodes import forward_operators

GRAPHS = sorted(Path(__file__).with_name("stored").glob("*.onnx"))


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.stem)
def test_a_stored_graph_gives_its_stored_results(path):
    graph, arrays = onnx.load(path), np.load(path.with_suffix(".npz"))
    inputs, expected = (
        [torch.from_numpy(arrays[each.name]) for each in values]
        for values in (graph.graph.input, graph.graph.output)
    )
    torch.testing.assert_close(list(Session(graph)(*inputs)), expected, rtol=1e-5, atol=1e-4)


def test_every_node_is_in_a_stored_graph():
    nodes = [node for path in GRAPHS for node in onnx.load(path).graph.node]
    assert {node.op_type for node in nodes if node.domain == "driveops"} == set(forward_operators())


def test_the_library_serves_a_process_without_torch_and_outlives_each_session():
    script = """
import sys, numpy, onnxruntime
library, graph, arrays = sys.argv[1], sys.argv[2], numpy.load(sys.argv[3])
for _ in range(3):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library)
    session = onnxruntime.InferenceSession(graph, options)
    feed = {each.name: arrays[each.name] for each in session.get_inputs()}
    [kept] = session.run(["nms_rotated.result_0"], feed)
    del options, session
print("torch" in sys.modules, (kept == arrays["nms_rotated.result_0"]).all())
"""
    files = driveops.onnx.library_path(), GRAPHS[0], GRAPHS[0].with_suffix(".npz")
    assert subprocess.check_output([sys.executable, "-c", script, *files], text=True) == "False True\n"
