"""Trains a small camera-to-BEV model to mark the objects of the generated street, however it is turned."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import driveops
from driveops.cli.frames import street_scene  # stands in for your dataset

IMAGE_SIZE, CHANNELS = (96, 160), 16
GRID = {"point_range": (-24, -24, -2.4, 24, 24, 0), "grid_size": (1, 32, 32)}  # metres, and (Z, Y, X)


class CameraToBev(nn.Module):
    """Lift-splat makes a first BEV map, whose cells then look into the images again."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(3, CHANNELS, 4, stride=4),
            nn.ReLU(),
            driveops.nn.ModulatedDeformConv2dPack(CHANNELS, CHANNELS, 3, stride=2, padding=1),
        )
        self.lift = driveops.nn.LiftSplat(CHANNELS, CHANNELS, depth_bins=range(2, 34, 2), **GRID)
        self.attention = driveops.nn.SpatialCrossAttention(CHANNELS, num_heads=2, num_levels=1, num_points=2)
        self.head = nn.Sequential(nn.LayerNorm(CHANNELS), nn.Linear(CHANNELS, 1))

    def forward(self, images: Tensor, intrinsics: Tensor, camera_to_ego: Tensor, turn: Tensor) -> Tensor:
        """From `images`, [B, N, 3, height, width], to a logit for each cell, [B, Y * X]."""
        maps = self.backbone(images.flatten(0, 1)).unflatten(0, images.shape[:2])
        cameras = {
            "intrinsics": intrinsics,
            "camera_to_ego": camera_to_ego,
            "image_size": IMAGE_SIZE,
            "bev_augmentation": turn,
        }
        bev, _ = self.lift(maps, **cameras)
        centers = self.attention.bev_reference_points(**GRID, device=images.device)
        cells = self.attention(bev.flatten(2).transpose(1, 2), [maps], centers, **cameras)
        return self.head(cells)[..., 0]


def train(num_steps: int = 200) -> list[float]:
    torch.manual_seed(0)
    frame = street_scene()
    images = F.interpolate(torch.stack(frame.images) / 255 - 0.5, IMAGE_SIZE, mode="area")
    shrink = torch.tensor(
        [IMAGE_SIZE[1] / frame.cameras[0].width, IMAGE_SIZE[0] / frame.cameras[0].height, 1]
    )
    intrinsics = torch.stack([shrink[:, None] * camera.cam2img for camera in frame.cameras])
    camera_to_ego = torch.stack([camera.lidar2cam.inverse() for camera in frame.cameras])
    points = driveops.nn.SpatialCrossAttention.bev_reference_points(**GRID)[:, :, 0]  # at bumper height

    model = torch.compile(CameraToBev(), fullgraph=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    losses = []
    for angle in torch.rand(num_steps) * 2 * torch.pi:
        turn = torch.eye(4)
        turn[:2, :2] = torch.tensor([[angle.cos(), -angle.sin()], [angle.sin(), angle.cos()]])
        occupied = driveops.points_in_boxes(points @ turn[:3, :3], frame.boxes[None]) >= 0
        with torch.autocast("cpu", torch.bfloat16):
            logits = model(images[None], intrinsics[None], camera_to_ego[None], turn[None])
        loss = F.binary_cross_entropy_with_logits(
            logits.float(), occupied.float(), pos_weight=torch.tensor(20)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    for step, losses in enumerate(torch.tensor(train()).split(20)):
        print(f"steps {20 * step:3} to {20 * step + 19:3}: loss {losses.mean():.3f}")
