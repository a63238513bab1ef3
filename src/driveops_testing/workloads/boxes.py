"""What the workloads of the box operators share."""

import math
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops_testing.workloads.libraries import wrapped
from driveops_testing.workloads.variants import batch
from driveops_testing.workloads.workload import Function, Library, Workload

ROTATED = [0, 1, 3, 4, 6]  # the columns of a 3-D box that are seen from above
OPERATIONS_PER_OVERLAP = 200


def cars(count: int, side: float) -> Tensor:
    """`[count, 7]`, at any heading, with centres over a square of `side` metres."""
    low = torch.tensor([-side / 2, -side / 2, -1.2, 3.8, 1.6, 1.4, -torch.pi])
    high = torch.tensor([side / 2, side / 2, -0.8, 5.0, 2.1, 1.9, torch.pi])
    return torch.lerp(low, high, torch.rand(count, 7))


def proposals(objects: Tensor, count: int) -> Tensor:
    """`[count, 7]`: a detector's guesses at each of the objects in turn."""
    errors = torch.randn(count, 7) * torch.tensor([0.3, 0.3, 0.1, 0.2, 0.1, 0.1, 0.1])
    return objects[torch.arange(count) % len(objects)] + errors


def points_and_proposals(batch_size: int, num_points: int, num_boxes: int) -> tuple[Tensor, Tensor]:
    """A fifth of the points lie on 30 cars, and the rest on the ground. They are shuffled, as in training."""
    objects = cars(30, 100)
    points = cars(batch_size * num_points, 100)[:, :3] - torch.tensor([0, 0, 1.0])
    points[::5] = objects[torch.randint(30, (len(points[::5]),)), :3] + torch.randn(len(points[::5]), 3) * 0.6
    shuffled = points.view(batch_size, num_points, 3)[:, torch.randperm(num_points)]
    return shuffled, proposals(objects, batch_size * num_boxes).view(batch_size, num_boxes, 7)


def from_bottom(boxes: Tensor) -> Tensor:
    """`[..., 7]` as mmcv takes them to find points: z is the bottom face."""
    return torch.cat([boxes[..., :2], boxes[..., 2:3] - boxes[..., 5:6] / 2, boxes[..., 3:]], dim=-1)


def against_reference(
    operator: str, description: str, inputs: tuple[Tensor, ...], settings: dict[str, Any], **fields: Any
) -> Workload:
    """A workload whose torch peer is the operator's reference."""

    def bound(module: Any) -> Function:
        function: Function = getattr(module, operator)
        return lambda *tensors: function(*tensors, **settings)

    return Workload(description, inputs, bound(driveops), bound(driveops.reference), **fields)


def scene_sizes(variant: str, usual: tuple[int, int, int]) -> tuple[int, int, int]:
    """The batch size, and a sample's points and boxes."""
    return (1, 200, 4) if variant == "small" else (batch(variant, usual[0]), *usual[1:])


def in_boxes(
    operator: str, variant: str, usual: tuple[int, int, int], settings: dict[str, Any], **fields: Any
) -> Workload:
    sizes = scene_sizes(variant, usual)
    description = "batch {}, {:,} points and {} boxes".format(*sizes)
    inputs = points_and_proposals(*sizes)
    return against_reference(
        operator, description, inputs, settings, operations=math.prod(sizes) * 6, **fields
    )


def suppression(
    operator: str, boxes: Tensor, threshold: float, description: str, **libraries: Library
) -> Workload:
    """Each contender's indices become a mask, which can be compared even if a borderline box differs."""

    def as_mask(select: Function) -> Function:
        return lambda boxes, scores: torch.zeros_like(scores).index_fill_(
            0, select(boxes, scores, threshold), 1
        )

    return Workload(
        f"{len(boxes):,} {description}, threshold {threshold}",
        (boxes, torch.randperm(len(boxes)) / len(boxes)),
        as_mask(getattr(driveops, operator)),
        as_mask(getattr(driveops.reference, operator)),
        operations=len(boxes) * OPERATIONS_PER_OVERLAP,
        libraries={name: wrapped(library, as_mask) for name, library in libraries.items()},
        compiles=False,
        tolerance=0.05,
    )
