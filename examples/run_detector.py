"""Prints the boxes that a file of `deploy_detector.py` or `deploy_mmdet3d.py` finds. It needs no torch.

Run it as `python examples/run_detector.py lidar_detector/detector.onnx lidar_detector/sweep.bin 3`.
"""

import argparse

import numpy as np
import onnxruntime

import driveops_onnxruntime

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("graph")
parser.add_argument("sweep", help="rows of float32 that start with x, y and z")
parser.add_argument("columns", type=int, help="4 in KITTI, 5 in nuScenes")
arguments = parser.parse_args()

options = onnxruntime.SessionOptions()
options.register_custom_ops_library(driveops_onnxruntime.library_path())
session = onnxruntime.InferenceSession(arguments.graph, options)

points = np.fromfile(arguments.sweep, np.float32).reshape(-1, arguments.columns)
num_taken = session.get_inputs()[0].shape[1]
boxes, scores, labels = session.run(None, {"points": points[:, :num_taken]})
print("label score x y z length width height yaw")
for label, score, box in zip(labels, scores, boxes, strict=True):
    print(label, score, *box)
