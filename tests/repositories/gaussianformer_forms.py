"""Runs in GaussianFormer's clone: `gaussianformer_forms.py CONFIG CHECKPOINT` prints differences as JSON.

The aggregation is compared with the repository's own methods on `grid_sample`, which its constructor rules
out. The head has no such form, so it is compared with a sum over all Gaussians at some of the voxels.
"""

import json
import math
import sys
from types import SimpleNamespace

import torch
from dataset import get_dataloader
from mmengine import Config
from mmseg.models import build_segmentor
from model.encoder.gaussian_encoder import deformable_module


def difference(actual, expected):
    return float((actual - expected).abs().max() / expected.abs().max())


def usual_difference(actual, expected):
    """Relative, in nine tenths of the voxels that matter. Rounding may shift a Gaussian's window."""
    sizes = expected.abs().amax(dim=1)
    matters = sizes > 1e-3 * sizes.max()
    return float(((actual - expected).abs().amax(dim=1) / sizes)[matters].quantile(0.9))


def aggregate_in_torch(network, metas):
    """The layers keep their masks and their softmax, and hand the weights to their own torch methods."""
    current = {}
    for layer in network.modules():
        if isinstance(layer, deformable_module.DeformableFeatureAggregation):
            layer.kps_generator.register_forward_hook(
                lambda _, __, points, layer=layer: current.update(layer=layer, points=points)
            )

    def apply(maps, _, weights):
        layer, points = current["layer"], current["points"]
        samples = layer.feature_sampling(maps, points, metas["projection_mat"], metas["image_wh"])
        return layer.multi_view_level_fusion(samples, weights.unflatten(1, points.shape[1:3]).movedim(2, 4))

    deformable_module.DAF = SimpleNamespace(feature_maps_format=lambda maps: [maps], apply=apply)


def dense_prediction(head, gaussians, points):
    """[points, classes], in float64."""
    means, opacities, semantics, scales, precisions = (
        each[0] for each in head.prepare_gaussian_args(gaussians)
    )
    grid = head.aggregator
    point_voxels, own_voxels = (((each - grid.pc_min) / grid.grid_size).int() for each in (points, means))
    if not type(grid).__module__.endswith("fast"):
        scales = scales.amax(dim=1, keepdim=True)
    near = (point_voxels[:, None] - own_voxels).abs() <= (
        scales * grid.scale_multiplier / grid.grid_size
    ).ceil()
    offsets, precisions = points.double()[:, None] - means, precisions.double()
    weights = near.all(dim=2) * torch.einsum("ngi,gij,ngj->ng", offsets, precisions, offsets).div(-2).exp()
    if not head.use_localaggprob:
        return weights * opacities.T @ semantics.double()
    densities = weights * opacities.T * precisions.det().sqrt() / (2 * math.pi) ** 1.5
    total = densities.sum(dim=1, keepdim=True)
    classes = torch.where(total > 1e-9, densities @ semantics[:, :-1].double() / total, 1 / 17)
    empty = (1 - weights).prod(dim=1, keepdim=True)
    return torch.cat([classes * (1 - empty), empty], dim=1)


def main(config_file, checkpoint):
    config = Config.fromfile(config_file)
    network = build_segmentor(config.model).eval()
    network.load_state_dict(torch.load(checkpoint)["state_dict"])
    _, loader = get_dataloader(None, config.val_dataset_config, None, config.val_loader, val_only=True)
    metas = next(iter(loader))
    images = metas.pop("img")

    def infer(images):
        torch.manual_seed(0)  # GaussianFormer-2 draws its first Gaussians
        return network(imgs=images, metas=metas)

    def classes_for(images):
        return infer(images)["pred_occ"][0][0, :-1].T

    results = infer(images)
    prediction = results["pred_occ"][0][0].T
    chosen = torch.randperm(len(prediction))[:4000]
    dense = dense_prediction(network.head, results["gaussian"], results["sampled_xyz"][0, chosen].float())
    report = {
        "shape": list(prediction.shape),
        "head": difference(prediction[chosen, :-1], dense[:, :-1]),
        "empty class": difference(prediction[chosen, -1], dense[:, -1]),
        "other images": usual_difference(classes_for(images.flip(1)), prediction[:, :-1]),
    }
    aggregate_in_torch(network, metas)
    report["aggregation"] = usual_difference(classes_for(images), prediction[:, :-1])
    print(json.dumps(report))


if __name__ == "__main__":
    with torch.no_grad():
        main(*sys.argv[1:])
