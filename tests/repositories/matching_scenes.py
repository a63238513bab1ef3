"""Batches of labelled boxes, with velocities, on which a matching is compared."""

import json

import torch
from repositories.kitti_set import FRAMES

SCENES = "real", "one empty", "all empty", "one box", "coinciding", "far and thin", "ignored labels", "random"
NUM_CLASSES = 10


def scene(name, dtype=torch.float32, seed=0):
    """Each sample's `[M, 9]` boxes and `[M]` labels. It seeds torch."""
    torch.manual_seed(seed)
    frame = json.loads((FRAMES / "nuscenes/frame.json").read_text())["boxes"]
    classes = sorted({each["label"] for each in frame})
    labels = torch.tensor([classes.index(each["label"]) % NUM_CLASSES for each in frame])
    boxes = torch.cat([torch.tensor([each["box"] for each in frame]), torch.randn(len(frame), 2)], 1).to(
        dtype
    )
    every = torch.arange(len(frame))
    chosen = {
        "one empty": [every[:0], every],
        "all empty": [every[:0], every[:0]],
        "one box": [every[:1]],
        "coinciding": [torch.randint(6, (40,)), every[:1].repeat(7)],
        "random": [torch.randint(len(frame), (count,)) for count in torch.randint(1, 120, (3,)).tolist()],
    }.get(name, [every, every[::4]])
    if name == "far and thin":
        boxes[::5, :2] *= 1e4
        boxes[::3, 3] = 1e-20
    if name == "ignored labels":
        labels[::3] = -1
    if name == "unknown velocities":
        boxes[::3, 7:] = torch.nan
    jitter = 0.5 if name == "random" else 0
    return [boxes[rows] * (1 + jitter * torch.rand(len(rows), 9)) for rows in chosen], [
        labels[rows] for rows in chosen
    ]
