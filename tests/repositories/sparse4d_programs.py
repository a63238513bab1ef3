"""Programs that run in a checkout of Sparse4D: `NAME CONFIG`. Each prints its result as JSON."""

import json
import sys
from unittest import mock

import projects.mmdet3d_plugin  # noqa: F401
import torch
from mmcv import Config
from mmcv.parallel import MMDataParallel, collate
from mmdet.apis import set_random_seed
from mmdet.datasets import build_dataset
from mmdet.models import build_detector
from projects.mmdet3d_plugin.models.blocks import DeformableFeatureAggregation

OVERFIT_STEPS = 1000


def first_batch(options):
    return collate([build_dataset(options)[0]])


def plain_training_batch(config):
    """With the test's crop, and no augmentation."""
    dataset = build_dataset(config.data.train)
    dataset.pipeline.transforms = [
        each for each in dataset.pipeline.transforms if "PhotoMetric" not in type(each).__name__
    ]
    view = build_dataset(config.data.val).get_augmentation()
    return collate([dataset[{"idx": 0, "aug_config": view}]])


def seeded_model(config):
    set_random_seed(0)
    model = build_detector(config.model)
    model.init_weights()
    return MMDataParallel(model)


def infer(model, batch):
    model.module.head.instance_bank.reset()
    with torch.no_grad():
        found = model.eval()(**batch)[0]["img_bbox"]
    return {name: found[f"{name}_3d"].tolist() for name in ("boxes", "scores", "labels")}


def overfit(config):
    config.model.use_grid_mask = False
    config.model.head.instance_bank.anchor_grad = False  # or the anchors could just move to the boxes
    model, batch = seeded_model(config), plain_training_batch(config)
    for module in model.modules():
        for rate in {"p", "dropout", "attn_drop"} & {
            name for name, value in vars(module).items() if type(value) is float
        }:
            setattr(module, rate, 0.0)
    optimizer, losses = torch.optim.AdamW(model.parameters(), foreach=True), []
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, OVERFIT_STEPS, pct_start=0.1)
    for _ in range(OVERFIT_STEPS):
        model.module.head.instance_bank.reset()
        loss = model.train_step(batch, optimizer)["loss"]
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.optimizer_config.grad_clip.max_norm)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    seen = first_batch(config.data.val)
    found = infer(model, seen)
    seen["img"].data[0].copy_(seen["img"].data[0].roll(1, dims=1))
    return {"losses": losses, "found": found, "found_with_cameras_swapped": infer(model, seen)}


def score_the_labels(config):
    dataset, results = build_dataset(config.data.val), []
    for index in range(len(dataset)):
        labels = dataset.get_ann_info(index)
        known = labels["gt_labels_3d"] >= 0
        names = {"boxes_3d": "gt_bboxes_3d", "labels_3d": "gt_labels_3d", "instance_ids": "instance_inds"}
        found = {name: torch.as_tensor(labels[key][known]) for name, key in names.items()}
        results.append({"img_bbox": found | {"scores_3d": torch.full([known.sum()], 0.9)}})
    tracking = dataset.evaluate(results, jsonfile_prefix="labels")
    dataset.tracking = False  # or it returns the tracking scores alone
    return tracking | dataset.evaluate(results, jsonfile_prefix="labels")


def compare_with_plain_torch(config):
    """The kernel drops a point outside the image, where `grid_sample` fades over half a pixel.

    So both get such points far outside.
    """
    project = DeformableFeatureAggregation.project_points

    def project_clear_of_borders(*arguments):
        points = project(*arguments)
        return points.where((points > 0) & (points < 1), -1)

    runs = {}
    for use_kernel in True, False:
        config.model.use_deformable_func = config.model.head.deformable_model.use_deformable_func = use_kernel
        model = seeded_model(config)
        with (
            mock.patch.object(
                DeformableFeatureAggregation, "project_points", staticmethod(project_clear_of_borders)
            ),
            torch.profiler.profile() as profile,
        ):
            found = infer(model, first_batch(config.data.val))
            model.module.head.instance_bank.reset()
            loss = model.train().train_step(plain_training_batch(config), None)["loss"]
            loss.backward()
        gradients = {
            part: torch.cat(
                [each.grad.flatten() for name, each in model.named_parameters() if part in name]
            ).tolist()
            for part in ("img_neck.fpn_convs.0", "weights_fc", "learnable_fc")
        }
        operators = {event.key for event in profile.key_averages()}
        runs["kernel" if use_kernel else "plain"] = {
            "values": gradients | {"loss": loss.item(), "boxes": found["boxes"], "scores": found["scores"]},
            "operators": sorted(
                each for each in operators if "aggregation" in each or "grid_sampler" in each
            ),
        }
    return runs


if __name__ == "__main__":
    print("result:", json.dumps(globals()[sys.argv[1]](Config.fromfile(sys.argv[2]))))
