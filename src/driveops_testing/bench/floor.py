"""The shortest time that the hardware allows for a job."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops_testing.bench.meters import Meter
from driveops_testing.workloads.workload import Workload

_LINE_BYTES = 64

# They sort, search or walk, in steps that follow the data. Bytes and products say nothing of that.
WITHOUT_FLOOR = (
    *("nms_bev", "nms_circle", "nms_cxcywh", "nms_rotated", "assign_anchors", "linear_assignment"),
    *("ball_query", "chamfer_distance", "cube_pairs", "cylinder_query", "knn", "radius_pairs"),
    *("voxel_query", "furthest_point_sample", "cast_rays", "render_rays", "voxelize", "voxelize_dynamic"),
    *("strided_rules", "submanifold_rules", "transposed_rules"),
)


@dataclass(frozen=True)
class Ceilings:
    bytes_per_second: float
    operations_per_second: float

    def floor_seconds(self, num_bytes: int, operations: int) -> float:
        return max(num_bytes / self.bytes_per_second, operations / self.operations_per_second)


def measure_ceilings(meter: Meter) -> Ceilings:
    """The best of reading, copying and clearing 512 MB, and of a float32 matrix product, by torch."""
    source, target = torch.rand(2, 2**27, device=meter.device)
    read = source.nbytes / min(meter.turn(source.sum))
    copied = 2 * source.nbytes / min(meter.turn(lambda: target.copy_(source)))
    cleared = target.nbytes / min(meter.turn(target.zero_))
    return Ceilings(max(read, copied, cleared), _peak(meter))


def _peak(meter: Meter) -> float:
    matrix = torch.rand(2048, 2048, device=meter.device)
    products = [lambda: matrix @ matrix]
    # The same product as a convolution, which on AMD's processors is up to four times as fast. A GPU would
    # round it to TF32.
    if matrix.is_cpu:
        pixels = matrix.view(16, 8, 16, -1).movedim(-1, 1)
        products.append(lambda: F.conv2d(pixels, matrix[:, :, None, None]))
    return 2 * len(matrix) ** 3 / min(min(meter.turn(product)) for product in products)


def min_bytes(workload: Workload, outputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> tuple[int, int]:
    """What the forward pass must move, and both passes together."""
    constants = sum(tensor.nbytes for tensor in workload.inputs if not tensor.requires_grad)
    read = sum(map(_bytes_that_matter, gradients))
    results = sum(output.nbytes for output in outputs)
    forward = (workload.bytes_read or constants + read) + results
    written = sum(gradient.nbytes for gradient in gradients)
    return forward, forward + constants + results + written + read * workload.backward_reads_inputs


def _bytes_that_matter(gradient: Tensor) -> int:
    """A cache line of an input must be read if the result depends on it, which its dense gradient shows."""
    per_line = _LINE_BYTES // gradient.element_size()
    lines = gradient.as_strided((gradient.numel() // per_line, per_line), (per_line, 1))
    return int(lines.any(dim=1).sum()) * _LINE_BYTES
