"""One training step and one inference of an OpenPCDet model, on batches of two from its own loader.

Start it in the checkout's tools folder: openpcdet_step.py CONFIG OUTPUT. It saves what it saw.
"""

import collections
import functools
import logging
import sys

import torch
from pcdet.config import cfg, cfg_from_yaml_file
from pcdet.datasets import build_dataloader
from pcdet.models import build_network, load_data_to_gpu, model_fn_decorator
from pcdet.utils.common_utils import set_random_seed
from train_utils.optimization import build_optimizer

CALLS = collections.Counter()


def count_calls(owner, name, label):
    function = getattr(owner, name)

    @functools.wraps(function)
    def counted(*arguments, **options):
        CALLS[label] += 1
        return function(*arguments, **options)

    setattr(owner, name, counted)


def watch_the_compiled_functions():
    for path, module in list(sys.modules.items()):
        if path == "torch_scatter" or (path.startswith("pcdet.ops.") and path.endswith(("_cuda", "_ext"))):
            for name in dir(module):
                if not name.startswith("_") and callable(getattr(module, name)):
                    count_calls(module, name, f"{path.rpartition('.')[2]}.{name}")
    from spconv.utils import Point2VoxelCPU3d

    count_calls(Point2VoxelCPU3d, "point_to_voxel", "spconv.point_to_voxel")


def watch_the_sparse_layers(model):
    """Returns the names of their weights."""
    from spconv.pytorch.conv import SparseConvolution

    layers = {name: each for name, each in model.named_modules() if isinstance(each, SparseConvolution)}
    for layer in layers.values():
        pointwise = "_pointwise" if set(layer.kernel_size) == {1} else ""
        count_calls(layer, "forward", f"spconv.{type(layer).__name__}{pointwise}")
    return [f"{name}.weight" for name in layers]


def first_batch(training):
    dataset, loader, _ = build_dataloader(
        cfg.DATA_CONFIG, cfg.CLASS_NAMES, 2, False, workers=0, logger=logging.getLogger(), training=training
    )
    return dataset, next(iter(loader))


def main(config, output):
    cfg_from_yaml_file(config, cfg)
    set_random_seed(0)
    watch_the_compiled_functions()
    dataset, batch = first_batch(training=True)
    model = build_network(cfg.MODEL, len(cfg.CLASS_NAMES), dataset).cuda()
    sparse_weights = watch_the_sparse_layers(model)
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    before = {name: weight.detach().clone() for name, weight in weights.items()}

    optimizer = build_optimizer(model, cfg.OPTIMIZATION)
    optimizer.wd = 0  # so that only a gradient moves a weight
    loss = model_fn_decorator()(model.train(), batch).loss
    loss.backward()
    gradients = {
        name: weight.grad.abs().max().item() for name, weight in weights.items() if weight.grad is not None
    }
    optimizer.step()

    _, test_batch = first_batch(training=False)
    load_data_to_gpu(test_batch)
    with torch.no_grad():
        found, _ = model.eval()(test_batch)
    seen = {
        "loss": loss.item(),
        "weights": list(weights),
        "sparse_weights": sparse_weights,
        "largest_gradients": gradients,
        "moved": [name for name, weight in weights.items() if not torch.equal(weight, before[name])],
        "found": [(each["pred_boxes"], each["pred_scores"]) for each in found],
        "calls": dict(CALLS),
    }
    torch.save(seen, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
