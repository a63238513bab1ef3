"""Trains a small camera-to-BEV model to mark the objects of the generated street, however it is turned."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import driveops
from driveops.cli.frames import street_scene  # stands in for your dataset

IMAGE_SIZE, SIDE, REACH = (96, 160), 32, 24.0  # the grid has SIDE cells from -REACH to REACH metres
CHANNELS, DEPTHS = 16, 16
ROWS, COLUMNS = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
CENTRES = (torch.stack([COLUMNS, ROWS], dim=-1).view(1, -1, 1, 2) + 0.5) / SIDE  # as fractions of the grid


class CameraToBev(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(3, CHANNELS, 4, stride=4),
            nn.ReLU(),
            driveops.nn.ModulatedDeformConv2dPack(CHANNELS, CHANNELS + DEPTHS, 3, stride=2, padding=1),
        )
        self.attention = driveops.nn.MultiScaleDeformableAttention(
            CHANNELS, 2, 1, dropout=0, batch_first=True
        )
        self.head = nn.Sequential(nn.LayerNorm(CHANNELS), nn.Linear(CHANNELS, 1))

    def forward(self, images: Tensor, intrinsics: Tensor, camera_to_ego: Tensor, turn: Tensor) -> Tensor:
        """From `images`, [B, N, 3, height, width], to a logit for each cell, [B, SIDE * SIDE]."""
        maps = self.backbone(images.flatten(0, 1)).unflatten(0, images.shape[:2])
        feats, depth = maps.split([CHANNELS, DEPTHS], dim=2)
        bev = driveops.lift_splat(
            feats,
            depth.softmax(dim=2),
            torch.linspace(2, 32, DEPTHS),
            intrinsics,
            camera_to_ego,
            image_size=IMAGE_SIZE,
            point_range=(-REACH, -REACH, -3, REACH, REACH, 3),
            grid_size=(1, SIDE, SIDE),
            bev_augmentation=turn,
        )
        tables = {"spatial_shapes": torch.tensor([[SIDE, SIDE]]), "level_start_index": torch.tensor([0])}
        cells = self.attention(bev.flatten(2).transpose(1, 2), reference_points=CENTRES, **tables)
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
    points = F.pad((2 * CENTRES[:, :, 0] - 1) * REACH, (0, 1), value=-1.2)  # the cells, at bumper height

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
