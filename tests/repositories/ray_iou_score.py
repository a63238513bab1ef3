"""Prints a repository's own RayIoU for the grids in a file: `ray_iou_score.py MODULE FUNCTION FILE`."""

import importlib
import inspect
import json
import sys

import numpy as np
import torch

module, function, file = sys.argv[1:]
sys.path.insert(0, "")
metrics = importlib.import_module(module)
score, scene = getattr(metrics, function), np.load(file)
arguments = [[scene["prediction"]], [scene["truth"]], [torch.from_numpy(scene["origins"])]]
if "occ_class_names" in inspect.signature(score).parameters:
    arguments.append([f"class {number}" for number in range(18)])
scores = score(*arguments)
np.save(f"{file}.rays.npy", metrics.generate_lidar_rays())
print("\nSCORES", json.dumps(scores))
