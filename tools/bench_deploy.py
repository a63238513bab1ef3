"""Times the benchmark's sparse encoders for inference: as they are, fused, and exported to ONNX Runtime."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor, nn

import driveops
from driveops import sparse
from driveops.cli.frames import read_frame, street_scene
from driveops_testing.bench.meters import CpuMeter
from driveops_testing.bench.timing import median_seconds
from driveops_testing.workloads.encoders import LAYERS
from driveops_testing.workloads.sparse import SPATIAL_SHAPES, voxels_of


class Encoder(nn.Module):
    """From voxels to the dense grid, with the rules."""

    def __init__(self, model: str) -> None:
        super().__init__()
        self.layers, self.spatial_shape = LAYERS[model], SPATIAL_SHAPES[model]
        self.convolutions = nn.ModuleList(
            sparse.SparseConv3d(*layer[:2], *layer.window, bias=False)
            if layer.window
            else sparse.SubMConv3d(*layer[:2], 3, bias=False)
            for layer in self.layers
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(layer.outputs, 1e-3, momentum=1) for layer in self.layers)

    def forward(self, features: Tensor, coords: Tensor) -> Tensor:
        x, identity = sparse.SparseConvTensor(features, coords, self.spatial_shape, 1), features
        for layer, convolve, norm in zip(self.layers, self.convolutions, self.norms, strict=True):
            identity = identity if layer.ends_block else x.features
            x = convolve(x)
            x.features = sparse.apply_to_features(norm, x)
            (x.features.add_(identity) if layer.ends_block else x.features).relu_()
        return x.dense()


def in_runtime(encoder: Encoder, inputs: tuple[Tensor, Tensor]) -> Callable[[], Any]:
    rows = {0: torch.export.Dim.DYNAMIC}
    program = driveops.onnx.export(encoder, inputs, custom_nodes=True, dynamic_shapes=(rows, rows))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would take time from torch
    options.register_custom_ops_library(driveops.onnx.library_path())
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    feed = {each.name: tensor.numpy() for each, tensor in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: torch.from_numpy(session.run(None, feed)[0])


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=list(LAYERS))
    parser.add_argument("--frame", type=Path, metavar="DIR", help="use this frame's sweep, not the demo's")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    sweep = (street_scene() if options.frame is None else read_frame(options.frame)).points
    print("| Encoder | Voxels | Unfused, ms | Fused, ms | Speed-up | Exported, ms | Of unfused | Of fused |")
    print("|---" * 8 + "|")
    for model in options.models:
        torch.manual_seed(0)
        encoder, inputs = Encoder(model), voxels_of(model, sweep)
        encoder(*inputs)  # which gives the batch norms their statistics
        contenders = {
            "unfused": partial(encoder.eval(), *inputs),
            "fused": partial(sparse.fuse(encoder), *inputs),
            "exported": in_runtime(encoder, inputs),
        }
        expected = encoder(*inputs)
        for name, run in contenders.items():
            if not (run() - expected).norm() <= 1e-4 * expected.norm():
                raise RuntimeError(f"the {name} encoder differs")
        seconds = median_seconds(contenders, CpuMeter(), rounds=options.rounds)
        unfused, fused, exported = (each * 1e3 for each in seconds.values())
        cells = f"{unfused:.1f} | {fused:.1f} | {unfused / fused:.2f}x | {exported:.1f}"
        print(
            f"| {model} | {len(inputs[0]):,} | {cells} | {exported / unfused:.2f} | {exported / fused:.2f} |"
        )


if __name__ == "__main__":
    main()
