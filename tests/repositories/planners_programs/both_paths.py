"""Infers with an operator of driveops, and with the repository's own form of it in torch.

The arguments are the repository's name, a config and a checkpoint. It prints the functions that each side
called, how far their outputs differ, and, as a measure for that, how far mirrored images move the outputs.
"""

import copy
import importlib
import inspect
import json
import sys
from collections import Counter

import mmcv.ops
import torch
from mmcv.parallel import collate, scatter
from mmcv.runner import load_checkpoint
from mmdet.datasets import build_dataset
from mmdet.models import build_detector
from torch.utils._pytree import tree_leaves, tree_map

PLUGIN = "projects.mmdet3d_plugin"


def without_flash_attention(config):
    cross_attention = config.model.pts_bbox_head.transformer.decoder.transformerlayers.attn_cfgs[1]
    cross_attention.type = "PETRMultiheadAttention"
    return build(config)


def without_multi_view_sample(config):
    for name in ("models.csrc.wrapper", "models.sparsebev_transformer"):
        sys.modules[name].MSMV_CUDA = False
    return build(config)


def without_deformable_aggregation(config):
    """The planner reads only the kernel's layout of the maps, so each layer gets them unpacked.

    The original kernel drops a point outside the image, and `grid_sample` fades it over half a pixel.
    """
    layer = sys.modules[f"{PLUGIN}.models.blocks"].DeformableFeatureAggregation
    repack, project = sys.modules[f"{PLUGIN}.ops"].feature_maps_format, layer.project_points

    def project_inside(*arguments):
        points = project(*arguments)
        return points.where((points > 0) & (points < 1), -9)

    layer.project_points = staticmethod(project_inside)
    model = build(config)
    for module in model.modules():
        if isinstance(module, layer):
            module.use_deformable_func = False
            module.register_forward_pre_hook(lambda _, x: (*x[:3], repack(x[3], inverse=True)[0], *x[4:]))
    return model


def without_deformable_attention(config):
    """The layers ask for a GPU. Without one they call mmcv's function, which compat has wrapped."""
    torch.cuda.is_available, torch.Tensor.is_cuda = lambda: False, False
    for name, module in list(sys.modules.items()):
        if name.startswith((PLUGIN, "mmcv.ops")) and "multi_scale_deformable_attn_pytorch" in vars(module):
            wrapped = module.multi_scale_deformable_attn_pytorch
            module.multi_scale_deformable_attn_pytorch = inspect.unwrap(wrapped)
    attention = sys.modules["mmcv.ops.multi_scale_deform_attn"]
    in_torch = attention.multi_scale_deformable_attn_pytorch

    def of_one_level(value, shapes, *samples):
        """The map head's samples have four. mmcv's kernel took their memory for that of one."""
        return in_torch(value, shapes, *(each.clone().resize_as_(each[:, :, :, :1]) for each in samples))

    attention.multi_scale_deformable_attn_pytorch = of_one_level
    return build(config)


# The packages, the model in plain torch, the modules whose outputs count, the samples, and the functions.
REPOSITORIES = {
    "StreamPETR": (
        [PLUGIN],
        without_flash_attention,
        ["pts_bbox_head"],
        1,  # the next gets the best queries, whose order a rounding may change
        ["flash_attn_unpadded_kvpacked_func", "multi_head_attention_forward"],
    ),
    "SparseBEV": (
        ["models", "loaders"],
        without_multi_view_sample,
        ["pts_bbox_head"],
        2,
        ["multi_view_sample", "msmv_sampling_pytorch"],
    ),
    "SparseDrive": (
        [PLUGIN],
        without_deformable_aggregation,
        ["head.det_head.layers.-1", "head.map_head.layers.-1"],
        1,
        ["deformable_aggregation_forward", "feature_sampling"],
    ),
    "UniAD": (
        [PLUGIN],
        without_deformable_attention,
        ["pts_bbox_head.transformer.decoder", "seg_head.transformer.decoder", "planning_head.reg_branch"],
        1,
        ["deformable_attention", "multi_scale_deformable_attn_pytorch"],
    ),
}


def build(config):
    model = build_detector(copy.deepcopy(config.model))
    load_checkpoint(model, CHECKPOINT, strict=True)
    return model.eval()


def member(module, path):
    for name in path.split("."):
        module = module[-1] if name == "-1" else getattr(module, name)
    return module


def infer(model, batches):
    """The watched modules' outputs, and the counted functions' calls."""
    outputs, calls = [], Counter()

    def keep(_module, _inputs, output):
        outputs.extend(each.clone() for each in tree_leaves(output) if torch.is_tensor(each))

    def count(frame, event, _):
        name = frame.f_code.co_name
        if event == "call" and name in COUNTED:
            calls[name] += 1

    for path in WATCHED:
        member(model, path).register_forward_hook(keep)
    sys.setprofile(count)
    with torch.no_grad():
        for batch in copy.deepcopy(batches):
            model(return_loss=False, rescale=True, **batch)
    sys.setprofile(None)
    return outputs, calls


def largest_difference(actual, expected):
    """Relative to each tensor's norm. NaN is kept."""
    return (
        torch.stack([(a - b).norm() / b.norm() for a, b in zip(actual, expected, strict=True)]).max().item()
    )


if __name__ == "__main__":
    REPOSITORY, CONFIG, CHECKPOINT = sys.argv[1:]
    packages, in_torch, WATCHED, sample_count, COUNTED = REPOSITORIES[REPOSITORY]
    for package in packages:
        importlib.import_module(package)
    mmcv.ops.multi_scale_deform_attn.IS_CUDA_AVAILABLE = True  # its layer then calls what it would on a GPU
    config = mmcv.Config.fromfile(CONFIG)
    config.merge_from_dict({"model.train_cfg": None, "data.val.test_mode": True})
    config.data.val.pop("samples_per_gpu", None)
    samples = build_dataset(config.data.val)
    batches = [scatter(collate([samples[index]]), [-1])[0] for index in range(sample_count)]
    mirrored = [batch | {"img": tree_map(lambda image: image.flip(-1), batch["img"])} for batch in batches]

    outputs, calls = infer(build(config), batches)
    mirrored_outputs, _ = infer(build(config), mirrored)
    plain_outputs, plain_calls = infer(in_torch(config), batches)
    result = {
        "calls": calls,
        "plain_calls": plain_calls,
        "difference": largest_difference(outputs, plain_outputs),
        "mirrored": largest_difference(mirrored_outputs, plain_outputs),
    }
    print("\nresult:", json.dumps(result))
