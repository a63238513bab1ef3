"""Runs in a checkout of Sparse4D: `CONFIG`. Saves random weights, and what its head finds in a scene."""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from mmcv import Config
from mmdet.models import build_detector
from projects.mmdet3d_plugin.ops import feature_maps_format

from driveops.cli.frames import street_rig

TIMES = 0, 0.5, 0.9, 5  # seconds. The last comes too late for the bank, which then forgets


def pose(time):
    matrix, angle = np.eye(4), 0.2 * time
    matrix[:2] = [[np.cos(angle), -np.sin(angle), 0, 6 * time], [np.sin(angle), np.cos(angle), 0, time]]
    return matrix


def projection(camera, size):
    matrix = torch.eye(4)
    matrix[:3, :3] = camera.cam2img * torch.tensor([[size[0] / camera.width], [size[1] / camera.height], [1]])
    return matrix @ camera.lidar2cam.float()


config = Config.fromfile(sys.argv[1])
torch.manual_seed(0)
detector = build_detector(config.model).eval().requires_grad_(False)  # its init_weights would make zeros
for name, parameter in detector.head.named_parameters():
    if name.endswith(".scale"):  # large random steps of the anchors would magnify rounding errors
        parameter *= 0.1
torch.save({"state_dict": detector.state_dict()}, "random.pth")
head, (width, height) = detector.head, config.input_shape
matrices = torch.stack([projection(camera, config.input_shape) for camera in street_rig()])[None]


def smooth_maps(stride):
    """On white noise, each layer would magnify the rounding errors of the one before."""
    coarse = 5 * torch.randn(6, head.instance_bank.embed_dims, 2, 3)
    return torch.nn.functional.interpolate(coarse, (height // stride, width // stride), mode="bilinear")[None]


def detect(frames, maps_factor):
    head.instance_bank.reset()
    for time, (maps, cameras) in zip(TIMES, frames, strict=True):
        poses = {"T_global": pose(time), "T_global_inv": np.linalg.inv(pose(time))}
        metas = cameras | {"timestamp": torch.tensor([1e9 + time], dtype=torch.float64), "img_metas": [poses]}
        [found] = head.post_process(head(feature_maps_format([maps_factor * each for each in maps]), metas))
        yield {name: value.numpy() for name, value in found.items()}


frames, feeds = [], []
for last, time in zip((None, *TIMES), TIMES, strict=False):
    maps = [smooth_maps(stride) for stride in config.strides]
    cameras = {
        "projection_mat": matrices * (1 + 0.02 * torch.randn_like(matrices)),
        "image_wh": torch.tensor([width, height]).float().repeat(1, 6, 1),
    }
    frames.append((maps, cameras))
    feed = {f"maps_{level}": each for level, each in enumerate(maps)} | cameras
    if last is not None:
        feed |= {"interval": [time - last], "motion": [np.linalg.inv(pose(time)) @ pose(last)]}
    feeds.append({name: np.asarray(value, np.float32) for name, value in feed.items()})
Path("scene.pkl").write_bytes(pickle.dumps((feeds, list(detect(frames, 1)), list(detect(frames, 0)))))
