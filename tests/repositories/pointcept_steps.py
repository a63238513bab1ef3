"""Trains and runs Pointcept's models from its own nuScenes configs. Start it in the checkout.

    driveops run pointcept_steps.py train FOLDER   two training steps, then inference and a checkpoint
    driveops run pointcept_steps.py infer FOLDER   inference from that checkpoint, on the same input

FOLDER holds the data set, and gets the results.
"""

import sys
from pathlib import Path

import spconv
import torch
from pointcept.datasets import build_dataset, point_collate_fn
from pointcept.models import build_model
from pointcept.utils.config import Config
from pointcept.utils.env import set_seed

import driveops.compat

CONFIGS = {"SpUNet": "semseg-spunet-v1m1-0-base", "PTv3": "semseg-pt-v3m1-0-base"}
# What Pointcept advises where there is no flash-attn.
WITHOUT_FLASH = {"enable_flash": False, "enc_patch_size": (128,) * 5, "dec_patch_size": (128,) * 4}
PREDICTED_FALL = 2e-3  # of the loss in one step


def load(name, folder):
    config = Config.fromfile(f"configs/nuscenes/{CONFIGS[name]}.py")
    config.data.train.data_root = config.data.val.data_root = str(folder)
    if name == "PTv3":
        config.model.backbone.update(WITHOUT_FLASH)
    set_seed(0)
    return config, build_model(config.model)


def run(model, batch):
    """Each call drops the same paths, and shuffles PTv3's orders alike."""
    set_seed(0)
    return model(dict(batch))


def step(model, batch):
    """A short step down the gradient. If that is right, the loss falls as it predicts."""
    model.zero_grad()
    before = run(model, batch)["loss"]
    before.backward()
    gradients = {name: each.grad for name, each in model.named_parameters()}
    squared_norm = sum(each.square().sum().item() for each in gradients.values() if each is not None)
    torch.optim.SGD(model.parameters(), lr=PREDICTED_FALL / squared_norm).step()
    with torch.no_grad():
        after = run(model, batch)["loss"]
    clouds = torch.searchsorted(batch["offset"], torch.arange(len(batch["feat"])), right=True)
    sites = torch.cat([clouds[:, None], batch["grid_coord"]], dim=1)
    return {
        "fall over predicted": (before - after).item() / PREDICTED_FALL,
        "without gradient": [name for name, each in gradients.items() if each is None],
        "clouds": len(batch["offset"]),
        "repeated sites": len(sites) - len(sites.unique(dim=0)),
    }


@torch.no_grad()
def infer(model, batch):
    return run(model, batch)["seg_logits"]


def train(name, folder):
    config, model = load(name, folder)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = 1  # or inference would normalize by the initial statistics
    # Two scenes that are only jittered share many sites.
    moving = "RandomRotate", "RandomScale", "RandomFlip"
    config.data.train.transform = [each for each in config.data.train.transform if each.type not in moving]
    dataset = build_dataset(config.data.train)
    results = {
        kind: step(model, point_collate_fn([dataset[0], dataset[1]], mix_prob))
        for kind, mix_prob in (("plain", 0), ("mixed", 1))
    }
    batch = point_collate_fn([build_dataset(config.data.val)[0]])
    torch.save({"weights": model.state_dict(), "batch": batch}, folder / f"{name}.pth")
    return results | {"points": len(batch["feat"]), "logits": infer(model.eval(), batch)}


def infer_from_checkpoint(name, folder):
    torch.set_num_threads(1)  # spconv's CPU kernels race
    saved, model = torch.load(folder / f"{name}.pth"), load(name, folder)[1]
    model.eval().load_state_dict(saved["weights"])
    for module in model.modules():
        if isinstance(module, spconv.pytorch.conv.SparseConvolution):
            module.train()  # the same function, but spconv's CPU build adds a bias only in this mode
    return {"logits": infer(model, saved["batch"])}


if __name__ == "__main__":
    job, folder = sys.argv[1], Path(sys.argv[2])
    results = {name: {"train": train, "infer": infer_from_checkpoint}[job](name, folder) for name in CONFIGS}
    results["spconv"] = spconv.__spec__.origin
    results["report"] = driveops.compat.report()
    results["torch_geometric uses torch_scatter"] = sys.modules["torch_geometric.typing"].WITH_TORCH_SCATTER
    torch.save(results, folder / f"{job}.pth")
