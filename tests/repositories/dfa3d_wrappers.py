"""Runs DFA3D's own autograd Functions and attention layer beside `grid_sample` of the expanded volume.

Prints the largest differences, relative to the largest value, as JSON. Run it in BEVFormer_DFA3D.
"""

import json

import torch
from dfa3D.ops import multi_scale_3D_deform_attn as library
from projects.mmdet3d_plugin.bevformer.modules import multi_scale_3ddeformable_attn_function as plugin
from projects.mmdet3d_plugin.bevformer.modules.spatial_cross_attention import MSDeformableAttention3D_DFA3D
from torch.nn import functional as F
from torch.profiler import profile

LEVELS, BINS = [(6, 9), (3, 5)], 7
SHAPES, STARTS = torch.tensor([[*level, BINS] for level in LEVELS]), torch.tensor([0, 54])


def expanded(value, depth, locations, weights):
    volumes = (value[..., None] * depth[:, :, :, None]).permute(0, 2, 3, 4, 1).flatten(0, 1)
    grids, total = (2 * locations - 1).transpose(1, 2).flatten(0, 1), 0
    for level, volume in enumerate(volumes.split([height * width for height, width in LEVELS], dim=3)):
        samples = F.grid_sample(
            volume.unflatten(3, LEVELS[level]), grids[:, :, level, None], align_corners=False
        )
        by_head = samples[:, :, :, 0].unflatten(0, (len(value), -1))
        total = total + torch.einsum("bmdqp,bqmp->bqmd", by_head, weights[:, :, :, level])
    return total.flatten(2)


def in_two_steps(module, suffix):
    def attend(value, depth, locations, weights):
        sample = getattr(module, f"MultiScaleDepthScoreSampleFunction{suffix}")
        weigh = getattr(module, f"WeightedMultiScaleDeformableAttnFunction{suffix}")
        scores = sample.apply(depth, SHAPES, STARTS, locations, 64)
        return weigh.apply(value, SHAPES[:, :2], STARTS, locations[..., :2].contiguous(), weights, scores, 64)

    return attend


def in_one_step(module, suffix):
    function = getattr(module, f"MultiScale3DDeformableAttnFunction{suffix}")
    return lambda value, depth, *samples: function.apply(value, depth, SHAPES, STARTS, *samples, 64)[0]


def compare(attend, oracle, inputs, variables):
    with profile() as calls:
        result = attend(*inputs)
    expected = oracle(*inputs)
    grad = torch.randn_like(expected)
    ours, rights = ([each, *torch.autograd.grad(each, variables, grad)] for each in (result, expected))
    errors = [((a - b).abs().max() / b.abs().max()).item() for a, b in zip(ours, rights, strict=True)]
    is_fused = any(event.name == "driveops::depth_weighted_attention" for event in calls.events())
    return {"errors": errors, "is_fused": is_fused}


def compare_layer():
    """The oracle gets the locations and weights that the layer passed to its Function."""
    layer = MSDeformableAttention3D_DFA3D(embed_dims=16, num_heads=4, num_levels=2, num_points=4).double()
    function, passed = plugin.MultiScale3DDeformableAttnFunction_fp32, []
    apply = function.apply
    function.apply = lambda *arguments: passed.extend(arguments) or apply(*arguments)
    variables = [torch.randn(2, *sizes).double().requires_grad_() for sizes in [(69, 16), (69, BINS)]]
    query, references = torch.randn(2, 11, 16).double(), torch.rand(2, 11, 2, 3).double()
    tables = {"spatial_shapes": SHAPES[:, :2], "level_start_index": STARTS}

    def attend(value, depth):
        return layer(query, value=value, value_dpt_dist=depth, reference_points=references, **tables)[0]

    def oracle(value, depth):
        locations, weights = (each.detach() for each in passed[4:6])
        return expanded(layer.value_proj(value).unflatten(2, (4, 4)), depth[:, :, None], locations, weights)

    return compare(attend, oracle, variables, variables)


torch.manual_seed(0)
sizes = (2, 69, 3, 5), (2, 69, 3, BINS), (2, 11, 3, 2, 4, 3), (2, 11, 3, 2, 4)
inputs = [(torch.rand(size, dtype=torch.float64) * 1.4 - 0.2).requires_grad_() for size in sizes]
results = {
    f"{steps.__name__}{suffix}": compare(steps(module, suffix), expanded, inputs, inputs)
    for module, suffix in [(library, ""), (plugin, "_fp16"), (plugin, "_fp32")]
    for steps in (in_one_step, in_two_steps)
}
print("results:", json.dumps(results | {"layer": compare_layer()}))
