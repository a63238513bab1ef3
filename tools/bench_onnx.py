"""Times each operator in ONNX Runtime, as a standard graph and as a node, on the benchmark's workloads.

`ball_query` and `knn` get a sixteenth of the sweep, since their standard graphs hold tables of all pairs.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch

import driveops
from driveops.cli.frames import read_rig, street_rig, street_scene
from driveops.onnx._table import STANDARD_FORMS
from driveops_testing.arguments import as_tuple
from driveops_testing.bench.jobs import build_workload, variants_of
from driveops_testing.bench.meters import CpuMeter
from driveops_testing.bench.timing import median_seconds
from driveops_testing.workloads.workload import Workload


class Model(torch.nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.function = workload.ours

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs)


def in_runtime(workload: Workload, custom_nodes: bool) -> Callable[[], Any]:
    table = driveops.onnx.translation_table(custom_nodes=custom_nodes)
    inputs = tuple(tensor.detach() for tensor in workload.inputs)
    program = torch.onnx.export(Model(workload).eval(), inputs, custom_translation_table=table, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    # Or the idle session's threads would take time from the other's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.register_custom_ops_library(driveops.onnx.library_path())
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    feed = {each.name: tensor.numpy() for each, tensor in zip(session.get_inputs(), inputs, strict=True)}

    actual = torch.from_numpy(session.run(None, feed)[0]).double()
    expected = as_tuple(workload.ours(*inputs))[0].double()
    if not (actual - expected).norm() <= 1e-4 * expected.norm():
        raise RuntimeError(f"the graph with custom_nodes={custom_nodes} differs from torch")
    return lambda: session.run(None, feed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", default=sorted(STANDARD_FORMS))
    parser.add_argument("--frame", type=Path, metavar="DIR", help="use this frame's cameras, not the demo's")
    options = parser.parse_args()
    rig = street_rig() if options.frame is None else read_rig(options.frame)
    sweep = street_scene().points
    print("| Operator | Standard graph, ms | Node, ms | Ratio |\n|---|---|---|---|")
    for name in options.operators:
        points = sweep[::16] if name in ("ball_query", "knn") else sweep
        workload = build_workload(name, variants_of(name)[0], rig, points.contiguous)
        contenders = {"standard": in_runtime(workload, False), "node": in_runtime(workload, True)}
        standard, node = median_seconds(contenders, CpuMeter(), rounds=5).values()
        print(f"| `{name}` | {standard * 1e3:.4g} | {node * 1e3:.3g} | {standard / node:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
