"""A surround rig with both augmentations, and its geometry written out camera by camera in float64."""

import itertools
import math

import torch

HEIGHT, WIDTH = IMAGE_SIZE = 24, 40


def _turned(angle):
    matrix = torch.eye(4, dtype=torch.float64)
    matrix[:2, :2] = matrix.new_tensor(
        [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    )
    return matrix


def _shaken(matrices, spread):
    noise = spread * torch.randn_like(matrices)
    noise[..., 3, :] = 0
    return matrices + noise


def rig(batch_size=2, num_cameras=3, dtype=torch.float64):
    """Cameras a radian apart, so that neighbours overlap and none looks backwards. As keyword arguments."""
    ahead = torch.tensor([[0, 0, 1, 0.5], [-1, 0, 0, 0], [0, -1, 0, 0.3], [0, 0, 0, 1]], dtype=torch.float64)
    poses = ahead.new_empty(batch_size, num_cameras, 4, 4)
    for camera in range(num_cameras):
        poses[:, camera] = _turned(camera - 1) @ ahead
    intrinsics = ahead.new_tensor([[50, 0.1, 41], [0, 48, 30], [0, 0, 1]]).repeat(*poses.shape[:2], 1, 1)
    intrinsics[..., :2, 2] += torch.randn_like(intrinsics[..., :2, 2])
    flip_and_crop = ahead.new_tensor([[-0.5, 0, 0, 39], [0, 0.5, 0, -3], [0, 0, 1, 0], [0, 0, 0, 1]])
    matrices = {
        "intrinsics": intrinsics,
        "camera_to_ego": _shaken(poses, 0.02),
        "image_augmentation": _shaken(flip_and_crop.expand_as(poses), 0.005),
        "bev_augmentation": _shaken(_turned(0.2).expand(batch_size, 4, 4), 0.03),
    }
    return {name: each.to(dtype) for name, each in matrices.items()} | {"image_size": IMAGE_SIZE}


def pixels_of(points, intrinsics, camera_to_ego, image_size, image_augmentation=None, bev_augmentation=None):
    """From `[B, ..., 3]` to u, v and depth, `[B, ..., N, 3]`, and whether each lies before its camera."""
    shape = *points.shape[:-1], intrinsics.shape[1]
    pixels, in_front = torch.zeros(*shape, 3, dtype=torch.float64), torch.zeros(shape, dtype=torch.bool)
    for sample, camera in itertools.product(*map(range, intrinsics.shape[:2])):
        columns = torch.nn.functional.pad(points[sample].double().reshape(-1, 3), (0, 1), value=1).T
        if bev_augmentation is not None:
            columns = torch.linalg.solve(bev_augmentation[sample].double(), columns)
        columns = torch.linalg.solve(camera_to_ego[sample, camera].double(), columns)
        u, v, depth = intrinsics[sample, camera, :3].double() @ columns[: intrinsics.shape[3]]
        columns = torch.stack([u / depth, v / depth, depth, torch.ones_like(u)])
        if image_augmentation is not None:
            columns = image_augmentation[sample, camera].double() @ columns
        pixels[sample, ..., camera, :] = columns[:3].T.reshape(points.shape[1:])
        in_front[sample, ..., camera] = (depth > 1e-5).reshape(points.shape[1:-1])
    return pixels, in_front


def fractions_of(points, **cameras):
    """Locations `[B, ..., N, 2]`, which of them lie before their camera, and which also in its image."""
    pixels, in_front = pixels_of(points, **cameras)
    fractions = (pixels[..., :2] + 0.5) / pixels.new_tensor(cameras["image_size"][::-1])
    return fractions, in_front, in_front & ((fractions > 0) & (fractions < 1)).all(dim=-1)


def points_at(pixels, intrinsics, camera_to_ego, image_size, image_augmentation, bev_augmentation):
    """From u, v and depth in each camera, `[B, N, count, 3]`, to points of the same shape."""

    def moved(matrices, rows):
        return rows @ matrices[..., :3, :3].mT + matrices[..., None, :3, 3]

    u, v, depth = moved(image_augmentation.inverse(), pixels).unbind(3)
    in_camera = torch.stack([u * depth, v * depth, depth], dim=3) @ intrinsics.inverse().mT
    return moved(bev_augmentation[:, None], moved(camera_to_ego, in_camera))
