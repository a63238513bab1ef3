"""PV-RCNN++'s sectorized sampling, in OpenPCDet's `pointnet2_stack_cuda`."""

from torch import Tensor

import driveops
from driveops.compat._common.buffers import fill
from driveops.compat._common.point_indices import clouds_of_queries

__all__ = ["stack_farthest_point_sampling_wrapper"]


def stack_farthest_point_sampling_wrapper(
    xyz: Tensor, temp: Tensor, xyz_batch_cnt: Tensor, idx: Tensor, num_sampled_points: Tensor
) -> None:
    """Natively `furthest_point_sample` with `sample_counts`. `temp` is scratch, and stays as it is.

    Ties go to the lowest index, and a point that is not finite is never chosen. A cloud with no other points
    gives the row at which it starts.
    """
    found = driveops.furthest_point_sample(
        xyz, idx.numel(), point_counts=xyz_batch_cnt, sample_counts=num_sampled_points
    )
    starts, _ = clouds_of_queries(xyz_batch_cnt, num_sampled_points, found.shape[0])
    fill("stack_farthest_point_sampling_wrapper", idx=(idx, found.where(found >= 0, starts[:, 0])))
