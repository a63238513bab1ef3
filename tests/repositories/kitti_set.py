"""A small set in KITTI's layout, made from the one real frame."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np

FRAMES = Path(__file__).parents[3] / "shared/frames"
_FRAME = FRAMES / "kitti"
_LAST_PIXEL = np.array([1241, 374])
_UNLABELLED_REGION = "DontCare -1 -1 -10 0 0 40 20 -1 -1 -1 -1000 -1000 -1000 -10"


def write_kitti_set(folder, count):
    """Writes `count` scenes each to `training` and `testing`. Every list of ImageSets names them all.

    Scene 0 is the real frame, with its six cars. Odd scenes are mirrored and later ones moved ahead by up to
    4.5 m, so that GT sampling finds room. All have the real image.
    """
    folder, frame = Path(folder), json.loads((_FRAME / "frame.json").read_text())
    camera = frame["cameras"][0]
    cam2img, lidar2cam = np.array(camera["cam2img"]), np.array(camera["lidar2cam"])[:3]
    names = [f"{index:06}" for index in range(count)]

    def file(*parts):
        folder.joinpath(*parts[:-1]).mkdir(parents=True, exist_ok=True)
        return folder.joinpath(*parts)

    for split in ("train", "val", "trainval", "test"):
        file("ImageSets", f"{split}.txt").write_text("\n".join(names) + "\n")
    for index, name in enumerate(names):
        points, boxes = _scene(frame, mirrored=index % 2, ahead=1.5 * (index // 2 % 4))
        for part in ("training", "testing"):
            points.tofile(file(part, "velodyne", f"{name}.bin"))
            shutil.copyfile(_FRAME / camera["image"], file(part, "image_2", f"{name}.png"))
            file(part, "calib", f"{name}.txt").write_text(_calibration(cam2img, lidar2cam))
        labels = [*(_label(box, cam2img, lidar2cam) for box in boxes), _UNLABELLED_REGION]
        file("training", "label_2", f"{name}.txt").write_text("\n".join(labels) + "\n")
        file("training", "planes", f"{name}.txt").write_text(_road_plane(boxes, lidar2cam))


def _scene(frame, mirrored, ahead):
    points = np.fromfile(_FRAME / frame["lidar"]["file"], np.float32).reshape(-1, 4)
    boxes = np.array([each["box"] for each in frame["boxes"] if each["label"] == "car"])
    if mirrored:
        points[:, 1] *= -1
        boxes[:, [1, 6]] *= -1
    points[:, 0] += ahead
    boxes[:, 0] += ahead
    return points, boxes


def _text(numbers):
    return " ".join(f"{number:.8g}" for number in np.ravel(numbers))


def _calibration(cam2img, lidar2cam):
    matrices = {f"P{camera}": cam2img @ np.eye(3, 4) for camera in range(4)}
    matrices |= {"R0_rect": np.eye(3), "Tr_velo_to_cam": lidar2cam, "Tr_imu_to_velo": np.eye(3, 4)}
    return "".join(f"{name}: {_text(matrix)}\n" for name, matrix in matrices.items())


def _bottom_in_camera(box, lidar2cam):
    return lidar2cam @ [box[0], box[1], box[2] - box[5] / 2, 1]


def _label(box, cam2img, lidar2cam):
    """Class, truncation, occlusion, viewing angle, image box, height, width, length, bottom and rotation."""
    (length, width, height), bottom = box[3:6], _bottom_in_camera(box, lidar2cam)
    rotation = (np.pi / 2 - box[6]) % (2 * np.pi) - np.pi  # about the camera's y, which points down
    cos, sin = np.cos(rotation), np.sin(rotation)
    corners = np.array([*itertools.product((-length / 2, length / 2), (-height, 0), (-width / 2, width / 2))])
    projected = (corners @ [[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]] + bottom) @ cam2img.T
    pixels = (projected[:, :2] / projected[:, 2:]).clip(0, _LAST_PIXEL)
    alpha = rotation - np.arctan2(bottom[0], bottom[2])
    return (
        f"Car 0 0 {_text([alpha, *pixels.min(0), *pixels.max(0), height, width, length, *bottom, rotation])}"
    )


def _road_plane(boxes, lidar2cam):
    """Level, at the cars' mean bottom."""
    depth = np.mean([_bottom_in_camera(box, lidar2cam)[1] for box in boxes])
    return f"# Plane\nWidth 4\nHeight 1\n{_text([0, -1, 0, depth])}\n"
