"""Writes the detector that `lidar_detector.py` has trained as one ONNX file: points in, boxes out.

Run it as `python examples/deploy_detector.py`. It needs `pip install "driveops[demo,onnx]"`.
"""

import argparse
from pathlib import Path

import torch
from lidar_detector import Detector, detect, street_scene
from torch import Tensor, nn

import driveops


class Deployed(nn.Module):
    """From points [N, 3] to the confident boxes [K, 7], their scores [K] and their labels [K], best first."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return detect(self.detector, points)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("lidar_detector"), help="the folder of weights.pt")
    folder = parser.parse_args().out

    detector, points = Detector(), street_scene().points
    detector.load_state_dict(torch.load(folder / "weights.pt"))
    driveops.onnx.export(
        Deployed(detector).eval(),
        (points,),
        folder / "detector.onnx",
        output_names=["boxes", "scores", "labels"],
        dynamic_shapes=[{0: "num_points"}],
        custom_nodes=True,
    )
    points.numpy().tofile(folder / "sweep.bin")
    print(f"Wrote detector.onnx to {folder}, and the street's points as sweep.bin")


if __name__ == "__main__":
    main()
