import math

import torch
from torch import Tensor

from driveops import _tensor_versions as versions
from driveops.points._voxel_reduce import voxel_reduce
from driveops.sparse._graph_checks import require_in_graph
from driveops.sparse._modules import SparseModule
from driveops.sparse._tensor import SparseConvTensor


class _SparseGlobalPool(SparseModule):
    _mode: str

    def forward(self, input: SparseConvTensor) -> Tensor:
        name = type(self).__name__
        if not isinstance(input, SparseConvTensor):
            raise ValueError(f"{name}: input must be a SparseConvTensor of driveops, got {type(input)}")
        input._check_shapes()
        samples = input._coords()[:, 0].clone()  # the backward pass reads it, and users write into indices
        pooled = voxel_reduce(input.features, samples, input.batch_size, mode=self._mode)
        is_bad = ((samples < (-1 if input.padded else 0)) | (samples >= input.batch_size)).any()
        if versions.on_gpu(samples) or samples.is_meta:
            # An overflow drops the last samples, which would pass for empty ones.
            return pooled + torch.where(is_bad | input.has_overflowed(), math.nan, 0.0)
        if torch.compiler.is_compiling():
            is_good = require_in_graph(~is_bad, f"{name}: indices must be within batch_size")
            return pooled.where(is_good, math.nan)
        if is_bad:
            raise ValueError(
                f"{name}: indices must be within batch_size {input.batch_size}, "
                f"got batch elements from {int(samples.min())} to {int(samples.max())}"
            )
        return pooled


class SparseGlobalMaxPool(_SparseGlobalPool):
    """The maximum over each sample's active sites, as a dense `[B, C]`, for any number of axes.

    Padding takes no part, and a sample without sites gives 0. The gradient goes to the first row that has the
    maximum. A batch element outside the batch raises `ValueError` on the CPU. On CUDA it makes the result
    NaN, as does an earlier layer's overflow.

    Example:
        >>> features, indices = torch.tensor([[1.0], [-2], [3]]), torch.tensor([[0, 1], [2, 0], [0, 3]])
        >>> SparseGlobalMaxPool()(SparseConvTensor(features, indices, [4], batch_size=3)).tolist()
        [[3.0], [0.0], [-2.0]]
    """

    _mode = "max"


class SparseGlobalAvgPool(_SparseGlobalPool):
    """The mean over each sample's active sites. Otherwise it is as `SparseGlobalMaxPool`.

    On CUDA it uses atomics, unless `torch.use_deterministic_algorithms(True)` is set.
    """

    _mode = "mean"
