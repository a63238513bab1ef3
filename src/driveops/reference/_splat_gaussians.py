import torch
from torch import Tensor


def splat_gaussians(
    features: Tensor,
    means: Tensor,
    precisions: Tensor,
    opacities: Tensor,
    windows: Tensor,
    points: Tensor,
    *,
    occupancy: bool = False,
) -> Tensor:
    batch_size, grid_size = len(features), points.shape[:3]
    voxels = torch.ones(grid_size, device=points.device).nonzero()
    inside = (windows[:, :, None, :3] <= voxels) & (voxels < windows[:, :, None, 3:])
    sample, gaussian, voxel = inside.all(dim=-1).nonzero().unbind(dim=1)
    offsets = points.detach().flatten(0, 2)[voxel] - means[sample, gaussian]
    distances = (offsets[:, :, None] * precisions[sample, gaussian] * offsets[:, None, :]).sum(dim=(1, 2))
    alphas = opacities[sample, gaussian] * torch.exp(-distances / 2)

    rows = sample * len(voxels) + voxel
    result = features.new_zeros(batch_size * len(voxels), features.shape[2])
    result = result.index_add(0, rows, alphas[:, None] * features[sample, gaussian])
    if occupancy:
        transmittances = alphas.new_ones(len(result)).scatter_reduce(0, rows, 1 - alphas, "prod")
        result = torch.cat([result, 1 - transmittances[:, None]], dim=1)
    return result.view(batch_size, *grid_size, result.shape[1])
