"""Runs in a checkout of BEVFormer, MapTR or VAD. Arguments: a function's name, a config, options as JSON."""

import copy
import importlib
import inspect
import json
import sys
from collections import Counter
from functools import partial
from types import SimpleNamespace

import mmcv
import torch
from mmcv.parallel import collate, scatter
from mmdet.apis import set_random_seed
from mmdet3d.datasets import build_dataset
from mmdet3d.models import build_model
from torch.utils._python_dispatch import TorchDispatchMode


class AttentionCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        namespace, _, name = operator.name().partition("::")
        if namespace == "driveops" and "attention" in name:
            self.counts[name] += 1
        return operator(*arguments, **keywords or {})


def take_the_plain_paths():
    """The attention layers ask for a GPU. Without one they call mmcv's function, which compat has wrapped."""
    torch.cuda.is_available = lambda: False
    for module in [module for name, module in sys.modules.items() if name.startswith("projects.")]:
        names = vars(module)
        if wrapped := names.get("multi_scale_deformable_attn_pytorch"):
            names["multi_scale_deformable_attn_pytorch"] = inspect.unwrap(wrapped)
        if module.__name__.endswith(".geometry_kernel_attention"):
            in_torch = module.GeometryKernelAttention.forward_kernel_multihead_attention
            names["GeometricKernelAttentionFunc"] = SimpleNamespace(apply=partial(gather, in_torch))


def gather(in_torch, value, shapes, _starts, locations, weights, _step):
    return in_torch(None, value, shapes, locations, weights)


def one_step(model, batch):
    """The head's outputs, the gradients, and the calls of driveops' attention."""
    model, outputs = copy.deepcopy(model), {}
    model.pts_bbox_head.register_forward_hook(
        lambda _head, _inputs, result: outputs.update(result) if isinstance(result, dict) else None
    )
    set_random_seed(0)
    with AttentionCalls() as calls:
        model.train_step(copy.deepcopy(batch), None)["loss"].backward()
    return outputs, {name: weight.grad for name, weight in model.named_parameters()}, calls.counts


def largest_difference(actual, expected):
    """Relative to each tensor's norm. NaN is kept."""
    pairs = [(actual[name], tensor) for name, tensor in expected.items() if torch.is_tensor(tensor)]
    return torch.stack([(a - b).norm() / (b.norm() + 1e-4) for a, b in pairs]).max().item()


def compare_with_plain_torch(config):
    """One training step on a scene's last sample, which has earlier ones."""
    set_random_seed(0)
    model, samples = build_model(config.model), build_dataset(config.data.train)
    model.init_weights()
    for name, weight in model.named_parameters():
        if name.endswith(("sampling_offsets.weight", "attention_weights.weight")):
            torch.nn.init.normal_(weight, std=0.02)  # from zero, with which all queries attend alike
    model.train().pts_bbox_head.epoch = 0
    (batch,) = scatter(collate([samples[len(samples) - 1]]), [-1])
    outputs, gradients, calls = one_step(model, batch)
    take_the_plain_paths()
    plain_outputs, plain_gradients, plain_calls = one_step(model, batch)
    return {
        "calls": calls,
        "plain_calls": plain_calls,
        "outputs": largest_difference(outputs, plain_outputs),
        "gradients": largest_difference(gradients, plain_gradients),
    }


def score_known_boxes(config, shift):
    """The labels as detections, `shift` metres to the right."""
    samples, results = build_dataset(config.data.test | {"test_mode": True}), []
    for index in range(len(samples)):
        labels = samples.get_ann_info(index)
        classes = torch.as_tensor(labels["gt_labels_3d"])
        boxes, classes = labels["gt_bboxes_3d"][classes >= 0], classes[classes >= 0]
        boxes.tensor[:, 0] += float(shift)
        scores = torch.linspace(0.9, 0.5, len(classes))
        results.append({"pts_bbox": {"boxes_3d": boxes, "scores_3d": scores, "labels_3d": classes}})
    return samples.evaluate(results)


def score_known_lines(config, shift):
    """MapTR's labels as detections, `shift` metres to the right."""
    samples, results = build_dataset(config.data.test | {"test_mode": True}), []
    for index in range(len(samples)):
        labels = samples.vectormap_pipeline({}, samples.get_data_info(index))
        lines, classes = labels["gt_bboxes_3d"].data, labels["gt_labels_3d"].data
        found = {
            "boxes_3d": lines.bbox,
            "pts_3d": lines.fixed_num_sampled_points + torch.tensor([float(shift), 0]),
            "scores_3d": torch.linspace(0.9, 0.5, len(classes)),
            "labels_3d": classes,
        }
        results.append({"pts_bbox": found})
    return samples.evaluate(results, metric="chamfer")


if __name__ == "__main__":
    function, file, options, *rest = sys.argv[1:]
    importlib.import_module("projects.mmdet3d_plugin")
    settings = mmcv.Config.fromfile(file)
    settings.merge_from_dict(json.loads(options))
    mmcv.import_modules_from_strings(**settings.custom_imports)
    print("\nresult:", json.dumps(globals()[function](settings, *rest), default=float))
