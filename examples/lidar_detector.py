"""Trains a small LiDAR detector on the generated street, scores it, and draws its boxes.

It is CenterPoint on pillars. There is only one street, which each sample turns, shifts and mirrors at random.
So the scores say that the model finds these objects in new poses, and nothing about other streets.

Run it as `python examples/lidar_detector.py`. It needs `pip install "driveops[demo]"`.
"""

import argparse
import time
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor, nn
from torch.nn import functional as F

import driveops
from driveops.cli.frames import Frame, street_scene  # stands in for your dataset

CLASSES = ("car", "van", "pedestrian")
POINT_RANGE = (-25.6, -25.6, -3.0, 25.6, 25.6, 1.0)  # metres: the least x, y and z, and then the greatest
VOXEL_SIZE = (0.4, 0.4, 4.0)
STRIDE = 2  # pillars along the side of a cell of the head's maps
MIN_SCORE, MIN_IOU = 0.3, 0.5


def convolution(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.ReLU())


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # From clouds to maps [B, classes + 8, H, W]: a logit for each class, and the code of a box.
        self.network = nn.Sequential(
            driveops.nn.PillarEncoder(
                3, 16, voxel_size=VOXEL_SIZE, point_range=POINT_RANGE, channels_last=True
            ),
            convolution(16, 32, STRIDE),
            convolution(32, 32),
            convolution(32, 32),
            convolution(32, 32),
            nn.Conv2d(32, len(CLASSES) + 8, 1),
        )
        nn.init.constant_(self.network[-1].bias[: len(CLASSES)], -4)  # most cells have no centre

    def forward(self, clouds: Tensor | list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes [B, 32, 7], scores [B, 32] and labels [B, 32], best first. Spare rows score 0."""
        maps = self.network(clouds)
        logits, codes = maps.flatten(2).mT.split([len(CLASSES), 8], dim=2)
        scores, labels = logits.sigmoid().max(dim=2)
        scores, cells = scores.topk(128, dim=1)
        boxes = decode(codes.take_along_dim(cells[..., None], dim=1), cells, width=maps.shape[3])
        kept = driveops.nms_circle(boxes[..., :2], scores, radius=1.5, max_count=32, padded=True)
        rows = kept.clamp(min=0)  # padding is -1
        scores = scores.gather(1, rows).where(kept >= 0, 0)
        return boxes.take_along_dim(rows[..., None], dim=1), scores, labels.gather(1, cells).gather(1, rows)


def decode(codes: Tensor, cells: Tensor, width: int) -> Tensor:
    """Undoes `center_targets`. A box is the x, y and z of its centre, its length, width, height and yaw."""
    x = (cells % width + codes[..., 0]) * VOXEL_SIZE[0] * STRIDE + POINT_RANGE[0]
    y = (cells // width + codes[..., 1]) * VOXEL_SIZE[1] * STRIDE + POINT_RANGE[1]
    yaw = torch.atan2(codes[..., 6], codes[..., 7])
    return torch.stack([x, y, codes[..., 2], *codes[..., 3:6].exp().unbind(-1), yaw], dim=-1)


def center_loss(maps: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
    """A focal loss on the heat maps, and an L1 loss on the codes at the centres. Label -1 is padding."""
    logits, codes = maps.split([len(CLASSES), 8], dim=1)
    targets = driveops.center_targets(
        boxes, labels, len(CLASSES), maps.shape[2:], VOXEL_SIZE, POINT_RANGE, stride=STRIDE
    )
    scores = logits.sigmoid()
    missed = -F.logsigmoid(logits) * (1 - scores) ** 2
    invented = -F.logsigmoid(-logits) * scores**2 * (1 - targets.heatmaps) ** 4
    focal = torch.where(targets.heatmaps == 1, missed, invented).sum()

    cells, wanted, mask = targets.indices[:, 0], targets.regression[:, 0], targets.mask[:, 0]  # the one task
    errors = (codes.flatten(2).mT.take_along_dim(cells[..., None], dim=1) - wanted).abs().sum(dim=2)
    return (focal + (errors * mask).sum()) / mask.sum().clamp(min=1)


def random_pose(frame: Frame, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Points, boxes and labels: mirrored half of the time, turned any way, and shifted by up to 3 m."""
    points, boxes = frame.points.clone(), frame.boxes.clone()
    if torch.rand((), generator=generator) < 0.5:
        points[:, 1] *= -1
        boxes[:, [1, 6]] *= -1
    angle = torch.rand((), generator=generator) * 2 * torch.pi
    turn = torch.tensor([[angle.cos(), -angle.sin()], [angle.sin(), angle.cos()]])
    shift = (torch.rand(2, generator=generator) * 2 - 1) * 3
    points[:, :2] = points[:, :2] @ turn.T + shift
    boxes[:, :2] = boxes[:, :2] @ turn.T + shift
    boxes[:, 6] += angle
    return points, boxes, torch.tensor([CLASSES.index(name) for name in frame.labels])


@torch.no_grad()
def detect(model: Detector, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The confident boxes of one cloud, with their scores and labels."""
    boxes, scores, labels = model.eval()([points])
    is_confident = scores > MIN_SCORE
    return boxes[is_confident], scores[is_confident], labels[is_confident]


def evaluate(model: Detector, frame: Frame, num_poses: int, seed: int) -> tuple[float, float]:
    """Recall and precision. An object is found by a box of its class with a 3-D IoU above MIN_IOU."""
    generator = torch.Generator().manual_seed(seed)
    num_found = num_true = num_predicted = 0
    for _ in range(num_poses):
        points, true_boxes, true_labels = random_pose(frame, generator)
        boxes, _, labels = detect(model, points)
        matches = (driveops.box_iou_3d(true_boxes, boxes) > MIN_IOU) & (true_labels[:, None] == labels)
        num_found += int(matches.any(dim=1).sum())  # a second box on an object counts as a wrong one
        num_true += len(true_boxes)
        num_predicted += len(boxes)
    return num_found / num_true, num_found / max(num_predicted, 1)


def train(frame: Frame, num_steps: int, batch_size: int = 2) -> Detector:
    torch.manual_seed(0)
    model, generator = Detector(), torch.Generator().manual_seed(1)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=num_steps)
    start, losses = time.perf_counter(), []
    for step in range(1, num_steps + 1):
        clouds, boxes, labels = zip(*(random_pose(frame, generator) for _ in range(batch_size)), strict=True)
        boxes = nn.utils.rnn.pad_sequence(boxes, batch_first=True)
        labels = nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-1)
        loss = center_loss(model.train().network(clouds), boxes, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.detach())
        if step % 100 == 0 or step == num_steps:
            recall, precision = evaluate(model, frame, num_poses=5, seed=2)
            where = f"step {step:4} of {num_steps}, {time.perf_counter() - start:3.0f} s"
            how = f"loss {torch.stack(losses).mean():5.2f}, recall {recall:4.0%}, precision {precision:4.0%}"
            print(f"{where}: {how}", flush=True)
            losses.clear()
    return model.eval()


def draw(model: Detector, frame: Frame, path: Path) -> None:
    """The true boxes on the left and the model's on the right, over the points of a new pose."""
    points, true_boxes, true_labels = random_pose(frame, torch.Generator().manual_seed(4))
    boxes, scores, labels = detect(model, points)
    true_names = [CLASSES[label] for label in true_labels]
    names = [f"{CLASSES[label]} {score:.2f}" for label, score in zip(labels, scores, strict=True)]
    panels = ("True boxes", true_boxes, true_names, "green"), ("Detected boxes", boxes, names, "red")
    figure = Figure(figsize=(14, 7.2), layout="constrained")
    for axes, (title, shapes, captions, colour) in zip(figure.subplots(1, 2), panels, strict=True):
        axes.set(title=title, xlim=POINT_RANGE[0::3], ylim=POINT_RANGE[1::3], aspect="equal")
        axes.set(xlabel="x (m)", ylabel="y (m)")
        axes.scatter(*points[:, :2].T, s=1, c=points[:, 2], cmap="Greys", vmin=-2.2, vmax=-1, linewidths=0)
        for (x, y, _, length, width, _, yaw), caption in zip(shapes.tolist(), captions, strict=True):
            style = {
                "angle": yaw * 180 / torch.pi,
                "rotation_point": "center",
                "fill": False,
                "color": colour,
            }
            axes.add_patch(Rectangle((x - length / 2, y - width / 2), length, width, **style))
            axes.text(x, y + length / 2 + 0.5, caption, color=colour, fontsize=8, ha="center")
    figure.savefig(path)


def main(arguments: list[str] | None = None) -> tuple[float, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--poses", type=int, default=50, help="for the final score")
    parser.add_argument("--out", type=Path, default=Path("lidar_detector"), help="for weights and picture")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)

    frame = street_scene()
    model = train(frame, options.steps)
    recall, precision = evaluate(model, frame, options.poses, seed=3)
    print(f"In {options.poses} new poses of the same street: recall {recall:.1%}, precision {precision:.1%}")
    print(f"A box counts with a score above {MIN_SCORE}, and is right with a 3-D IoU above {MIN_IOU}")
    torch.save(model.state_dict(), options.out / "weights.pt")
    draw(model, frame, options.out / "boxes.png")
    print(f"Wrote weights.pt and boxes.png to {options.out}")
    return recall, precision


if __name__ == "__main__":
    main()
