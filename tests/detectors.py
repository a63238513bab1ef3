"""mmdetection3d's models from its own configurations, with seeded weights, on batches of two from a frame.

As a script it saves one model's boxes, losses and times: detectors.py MODEL OUTPUT CALLS mmcv|driveops.
The last argument does not switch driveops on: for that, start the script with `driveops run`.
"""

import importlib
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch

from driveops.cli.frames import read_frame, street_scene

FRAMES = Path(__file__).parents[2] / "shared/frames"

# The configuration, the frame, the columns of a point, and the number of points where that is fixed.
MODELS = {
    "pointpillars": ("pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class", "kitti", 4, None),
    "pointpillars-dynamic": (
        "dynamic_voxelization/pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car",
        "kitti",
        4,
        None,
    ),
    "second": ("second/second_hv_secfpn_8xb6-80e_kitti-3d-3class", "kitti", 4, None),
    "centerpoint-pillar": (
        "centerpoint/centerpoint_pillar02_second_secfpn_8xb4-cyclic-20e_nus-3d",
        "nuscenes",
        5,
        None,
    ),
    "centerpoint-voxel": (
        "centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d",
        "nuscenes",
        5,
        None,
    ),
    "part-a2": ("parta2/parta2_hv_secfpn_8xb2-cyclic-80e_kitti-3d-3class", "kitti", 4, None),
    "pv-rcnn": ("pv_rcnn/pv_rcnn_8xb2-80e_kitti-3d-3class", "kitti", 4, None),
    "pointrcnn": ("point_rcnn/point-rcnn_8xb2_kitti-3d-3class", "kitti", 4, 16384),
    "votenet": ("votenet/votenet_8xb16_sunrgbd-3d", "kitti", 4, 20000),
    "3dssd": ("3dssd/3dssd_4xb4_kitti-3d-car", "kitti", 4, 16384),
}
PROJECTS = {
    "bevfusion-lidar": (
        "projects/BEVFusion/configs/bevfusion_lidar_voxel0075_second_secfpn_8xb4-cyclic-20e_nus-3d",
        "nuscenes",
        5,
        None,
    ),
}


class Detector:
    """The model `bevfusion-lidar` needs a checkout of mmdetection3d on the path, for its `projects`."""

    def __init__(self, name, device="cpu", changes=()):
        import mmdet3d
        from mmdet3d.registry import MODELS as REGISTRY
        from mmengine import Config
        from mmengine.registry import init_default_scope

        path, source, self.num_columns, self.num_points = (MODELS | PROJECTS)[name]
        self.is_indoor, self.has_velocity = name == "votenet", source == "nuscenes"
        self.frame = read_frame(FRAMES / source) if FRAMES.is_dir() else street_scene()
        if name in PROJECTS:
            folder = Path(importlib.import_module("projects.BEVFusion.bevfusion").__file__).parents[3]
        else:
            folder = Path(mmdet3d.__file__).parent / ".mim/configs"
        if not folder.is_dir():  # mmdet3d is a checkout's
            folder = Path(mmdet3d.__file__).parents[1] / "configs"
        self.config = Config.fromfile(folder / f"{path}.py")
        self.config.merge_from_dict({f"model.{key}": value for key, value in dict(changes).items()})
        init_default_scope("mmdet3d")
        torch.manual_seed(0)
        self.model = REGISTRY.build(self.config.model).to(device)

    def infer(self):
        batch = self.batch()
        with torch.no_grad():
            return [sample.pred_instances_3d for sample in self.model.eval().test_step(batch)]

    def losses(self):
        """Those of one training step, which also gives the gradients."""
        self.model.train().zero_grad()
        total, parts = self.forward(self.batch())
        total.backward()
        return {name: torch.as_tensor(value).detach() for name, value in parts.items()}

    def forward(self, batch):
        """From points and boxes to the total loss and its parts."""
        return self.model.parse_losses(self.model(**self.model.data_preprocessor(batch, True), mode="loss"))

    def batch(self):
        torch.manual_seed(1)
        np.random.seed(1)
        points, samples = zip(self._sample(mirror=1), self._sample(mirror=-1), strict=True)
        return {"inputs": {"points": list(points)}, "data_samples": list(samples)}

    def _sample(self, mirror):
        from mmdet3d.structures import DepthInstance3DBoxes, Det3DDataSample, LiDARInstance3DBoxes, PointData
        from mmengine.structures import InstanceData

        points = self.frame.points * torch.tensor([1, mirror, 1])
        boxes = self.frame.boxes * torch.tensor([1, mirror, 1, 1, 1, 1, mirror])
        low, high = torch.tensor(self.config.get("point_cloud_range", [0, -40, -3, 70, 40, 1])).view(2, 3)
        kept_points, kept = (((rows[:, :3] > low) & (rows[:, :3] < high)).all(1) for rows in (points, boxes))
        points, boxes = points[kept_points], boxes[kept]
        if self.num_points:
            points = points[
                torch.randperm(max(len(points), self.num_points))[: self.num_points] % len(points)
            ]
        elif mirror < 0:
            points = points[: len(points) * 9 // 10]  # so that the two differ in size
        if self.is_indoor:  # the street at the size of a room
            points, boxes = points / 8, boxes / torch.tensor([8] * 6 + [1])
        boxes = torch.cat([boxes, torch.zeros(len(boxes), 2 * self.has_velocity)], dim=1)
        box_type = DepthInstance3DBoxes if self.is_indoor else LiDARInstance3DBoxes
        sample = Det3DDataSample(metainfo={"box_type_3d": box_type})
        sample.gt_instances_3d = InstanceData(
            bboxes_3d=box_type(boxes, box_dim=boxes.shape[1], origin=(0.5, 0.5, 0.5)),
            labels_3d=self._labels()[kept],
        )
        sample.gt_pts_seg = PointData()
        return torch.cat([points, torch.rand(len(points), self.num_columns - 3)], dim=1), sample

    def _labels(self):
        """A box of a class that the model lacks is a car."""
        numbers = {name.lower(): number for number, name in enumerate(self.config.class_names)}
        return torch.tensor([numbers.get(name.lower(), numbers.get("car", 0)) for name in self.frame.labels])


def _timed(call, count):
    seconds = []
    for _ in range(count):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)


def _main(name, output, calls, library):
    if library == "mmcv":
        import mmcv

        mmcv.__version__ = "2.1.0"  # or mmdetection3d refuses it
    detector = Detector(name)
    found, inference_seconds = _timed(detector.infer, int(calls))
    losses, training_seconds = _timed(detector.losses, int(calls))
    boxes = [
        torch.cat([each.bboxes_3d.tensor, each.scores_3d[:, None], each.labels_3d[:, None]], 1)
        for each in found
    ]
    torch.save({"boxes": boxes, "losses": losses}, output)
    print(f"{name} on {library}: inference {inference_seconds:.2f} s, training step {training_seconds:.2f} s")


if __name__ == "__main__":
    _main(*sys.argv[1:])
