"""The real nuScenes frame, in the files that OpenPCDet's nuScenes and Waymo loaders read."""

import json
import pickle

import numpy as np
from repositories.kitti_set import FRAMES

_FRAME = FRAMES / "nuscenes"
_WAYMO_CLASSES = {"car": "Vehicle", "truck": "Vehicle", "pedestrian": "Pedestrian", "bicycle": "Cyclist"}
_LIDAR_HEIGHT = 1.8  # metres; Waymo's origin is on the road
_SEQUENCE_LENGTH = 4


def _read_frame():
    """The manifest, boxes [n, 9] that stand still, their classes, and the number of points in each."""
    frame = json.loads((_FRAME / "frame.json").read_text())
    boxes, names, counts = (
        np.array([each[key] for each in frame["boxes"]]) for key in ("box", "label", "num_lidar_pts")
    )
    return frame, np.pad(boxes, [(0, 0), (0, 2)]), names, counts


def _dump(content, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(pickle.dumps(content))


def _camera_info(camera):
    cam2lidar = np.linalg.inv(camera["lidar2cam"])
    return {
        "data_path": str(_FRAME / camera["image"]),
        "camera_intrinsics": np.array(camera["cam2img"]),
        "sensor2lidar_rotation": cam2lidar[:3, :3],
        "sensor2lidar_translation": cam2lidar[:3, 3],
        "sensor2ego_rotation": [1, 0, 0, 0],  # no model reads these two
        "sensor2ego_translation": [0, 0, 0],
    }


def write_nuscenes_set(folder):
    """The frame twice, with its six images."""
    frame, boxes, names, counts = _read_frame()
    lidar = str(_FRAME / frame["lidar"]["file"])
    info = {
        "token": "frame",
        "lidar_path": lidar,
        "sweeps": [{"lidar_path": lidar, "transform_matrix": np.eye(4), "time_lag": 0.05}],
        "cams": {camera["name"]: _camera_info(camera) for camera in frame["cameras"]},
        "gt_boxes": boxes,
        "gt_names": names,
        "num_lidar_pts": counts,
    }
    for split in ("train", "val"):
        _dump([info, info], folder / f"v1.0-trainval/nuscenes_infos_10sweeps_{split}.pkl")


def write_waymo_set(folder):
    """A sequence in which nothing moves. `proposals.pkl` stands for a first stage: the labels, jittered."""
    frame, boxes, names, counts = _read_frame()
    known = np.isin(names, list(_WAYMO_CLASSES))
    boxes, names, counts = (
        boxes[known],
        np.array([_WAYMO_CLASSES[name] for name in names[known]]),
        counts[known],
    )
    sweep = np.fromfile(_FRAME / frame["lidar"]["file"], np.float32).reshape(-1, 5)
    points = np.zeros((len(sweep), 6), np.float32)  # x, y, z, intensity, elongation, and -1 where labelled
    points[:, :3], points[:, 3], points[:, 5] = sweep[:, :3], sweep[:, 3] / 255, -1
    points[:, 2] += _LIDAR_HEIGHT
    boxes[:, 2] += _LIDAR_HEIGHT

    sequence = folder / "waymo_processed_data_v0_5_0/street"
    sequence.mkdir(parents=True)
    random, infos, proposals = np.random.default_rng(0), [], []
    for index in range(_SEQUENCE_LENGTH):
        np.save(sequence / f"{index:04}.npy", points)
        infos.append(
            {
                "frame_id": f"street_{index:03}",
                "point_cloud": {"lidar_sequence": "street", "sample_idx": index},
                "pose": np.eye(4),
                "annos": {"name": names, "gt_boxes_lidar": boxes, "num_points_in_gt": counts},
            }
        )
        proposals.append(
            {
                "frame_id": f"street_{index:03}",
                "name": names,
                "boxes_lidar": boxes + random.normal(0, 0.03, boxes.shape),
                "score": random.uniform(0.5, 1, len(boxes)),
            }
        )
    _dump(infos, sequence / "street.pkl")
    _dump(proposals, folder / "proposals.pkl")
    (folder / "ImageSets").mkdir(exist_ok=True)
    for split in ("train", "val"):
        (folder / f"ImageSets/{split}.txt").write_text("street\n")
