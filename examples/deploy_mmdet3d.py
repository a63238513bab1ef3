"""Writes a LiDAR detector of mmdetection3d 1.4 as one ONNX file: points in, boxes, scores and labels out.

Run it as `driveops run deploy_mmdet3d.py CONFIG CHECKPOINT SWEEP.bin COLUMNS`. The sweep is only an example.
It holds rows of float32, with the columns that the config's pipeline gives the model.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from mmdet3d.apis import init_model
from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes
from torch import Tensor, nn

import driveops


class PointsToBoxes(nn.Module):
    """From clouds [N, columns] to the boxes, scores and labels of each."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *clouds: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        samples = [Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes}) for _ in clouds]
        samples = self.model.test_step({"inputs": {"points": list(clouds)}, "data_samples": samples})
        found = [sample.pred_instances_3d for sample in samples]
        return [(each.bboxes_3d.tensor, each.scores_3d, each.labels_3d) for each in found]


def export(model: PointsToBoxes, points: Tensor, path: Path) -> None:
    names = {"input_names": ["points"], "output_names": ["boxes", "scores", "labels"]}
    with torch.no_grad():
        shapes = [({0: "num_points"},)]
        driveops.onnx.export(model, (points,), path, dynamic_shapes=shapes, custom_nodes=True, **names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "config", "checkpoint", "sweep":
        parser.add_argument(name)
    parser.add_argument("columns", type=int)
    parser.add_argument("--out", type=Path, default=Path("detector.onnx"))
    options = parser.parse_args()
    points = torch.from_numpy(np.fromfile(options.sweep, np.float32).reshape(-1, options.columns))
    export(PointsToBoxes(init_model(options.config, options.checkpoint, device="cpu")), points, options.out)


if __name__ == "__main__":
    main()
