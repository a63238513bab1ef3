"""`LiftSplat`, `DeformableAggregation` and `SpatialCrossAttention`, against plain torch in float64."""

import contextlib
import copy
import itertools
import math
from unittest import mock

import pretend_gpu
import pytest
import torch
from camera_rigs import HEIGHT, WIDTH, fractions_of, points_at, rig
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import driveops
from driveops import nn
from driveops_testing.calls import counted_calls

CHANNELS = 8
BINS = [1.7 * 1.3**power for power in range(7)]  # which no half type holds
GRID = {"point_range": (-3, -8, -2, 9, 8, 2), "grid_size": (2, 16, 12)}
FIXED = [(0, 0, 0), (0.45, 0.1, 0), (0, -0.3, 0.45)]
SETTINGS = {
    nn.LiftSplat: {"in_channels": CHANNELS, "out_channels": 3, "depth_bins": BINS, **GRID},
    nn.DeformableAggregation: {
        "embed_dims": CHANNELS,
        "num_groups": 2,
        "num_levels": 2,
        "num_cameras": 3,
        "fixed_points": FIXED,
        "num_learned_points": 2,
    },
    nn.SpatialCrossAttention: {"embed_dims": CHANNELS, "num_heads": 2, "num_levels": 2, "num_points": 4},
}
LIFT, AGGREGATION, ATTENTION = SETTINGS
each_kind = pytest.mark.parametrize("kind", SETTINGS)
with_queries = pytest.mark.parametrize("kind", [AGGREGATION, ATTENTION])
each_path = pytest.mark.parametrize(
    ("kind", "options"), [(LIFT, {}), (AGGREGATION, {}), (ATTENTION, {}), (ATTENTION, {"capacity": 20})]
)


def build(kind, **options):
    return kind(**SETTINGS[kind] | options)


def scrambled(kind, **options):
    layer = build(kind, dtype=torch.float64, **options)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return layer


def inputs(kind, batch_size=2, num_queries=30, num_cameras=3, height=6):
    def draw(*sizes):
        return torch.randn(batch_size, *sizes, dtype=torch.float64)

    cameras = rig(batch_size, num_cameras)
    maps = [draw(num_cameras, CHANNELS, height, 10), draw(num_cameras, CHANNELS, 3, 4)]
    if kind is LIFT:
        return {"feats": maps[0], **cameras}
    queries = {name: draw(num_queries, CHANNELS) for name in ("query", "query_pos")}
    centers = draw(num_queries, 3) * torch.tensor([5, 5, 0.5]) + torch.tensor([2, 0, 0])
    if kind is AGGREGATION:
        places = {"boxes": torch.cat([centers, draw(num_queries, 3).exp(), draw(num_queries, 1)], dim=2)}
    else:
        places = {"reference_points": centers[:, :, None] + draw(num_queries, 2, 3)}
    return {**queries, "feature_maps": maps, **places, **cameras}


def cast(arguments, dtype):
    """Features in `dtype`, and geometry in float32."""
    features = {"feats", "feature_maps", "query", "query_pos"}
    return {
        name: tree_map_only(
            torch.Tensor, lambda each, name=name: each.to(dtype if name in features else torch.float32), value
        )
        for name, value in arguments.items()
    }


def moved(tree, device):
    return tree_map_only(torch.Tensor, lambda each: each.to(device), tree)


def with_gradients(function, layer, arguments):
    """The results, and the gradients of the parameters and of all inputs but the calibration."""
    variables = [value for name, value in arguments.items() if name not in rig(0)]
    leaves = [each.requires_grad_() for each in tree_leaves(variables)] + list(layer.parameters())
    results = tree_leaves(function(**arguments))
    return results, torch.autograd.grad(sum(each.sin().sum() for each in results), leaves)


def bilinear(image, fractions):
    """From `[C, H, W]` and `[Q, P, 2]` to `[Q, P, C]`."""
    return F.grid_sample(image[None], 2 * fractions[None] - 1, align_corners=False)[0].permute(1, 2, 0)


def plain_lift(layer, feats, **cameras):
    batch_size, num_cameras, _, height, width = feats.shape
    maps = (
        torch.einsum("oc,bnchw->bnohw", layer.head.weight[..., 0, 0], feats) + layer.head.bias[:, None, None]
    )
    logits, context = maps[:, :, : len(BINS)], maps[:, :, len(BINS) :]
    volume = torch.einsum("bndhw,bnchw->bndhwc", logits.softmax(dim=2), context).flatten(1, 4)
    rows = [(HEIGHT - 1) * row / (height - 1) for row in range(height)]
    columns = [(WIDTH - 1) * column / (width - 1) for column in range(width)]
    pixels = feats.new_tensor(list(itertools.product(BINS, rows, columns))).flip(1)
    points = points_at(pixels.expand(batch_size, num_cameras, -1, -1), **cameras).flatten(1, 2)
    x, y, z = ((points - torch.tensor([-3, -8, -2])) / torch.tensor([1, 1, 2])).floor()[..., None].unbind(2)
    is_in = x == torch.arange(12), y == torch.arange(16), z == torch.arange(2)
    return torch.einsum("bpc,bpx,bpy,bpz->bczyx", volume, *(each.double() for each in is_in)), logits


def plain_aggregation(layer, query, query_pos, feature_maps, boxes, **cameras):
    batch_size, num_queries, _ = query.shape
    learned = layer.learned_points(query).view(batch_size, num_queries, 2, 3).sigmoid() - 0.5
    in_box = torch.cat([query.new_tensor(FIXED).expand(batch_size, num_queries, 3, 3), learned], dim=2)
    about_z = query.new_tensor([[0, -1, 0], [1, 0, 0], [0, 0, 0]])
    rotations = torch.linalg.matrix_exp(boxes[..., 6, None, None] * about_z)
    points = (in_box * boxes[:, :, None, 3:6]) @ rotations.mT + boxes[:, :, None, :3]
    fractions, _, visible = fractions_of(points, **cameras)
    weights = layer.attention_weights(query + query_pos).exp().view(batch_size, num_queries, 5, 3, 2, 2)
    weights = weights / weights.sum(dim=(2, 3, 4), keepdim=True) * visible[..., None, None]
    sums = torch.zeros_like(query)
    for sample, camera, level in itertools.product(range(batch_size), range(3), range(2)):
        samples = bilinear(feature_maps[level][sample, camera], fractions[sample, :, :, camera])
        sums[sample] += (samples * weights[sample, :, :, camera, level].repeat_interleave(4, dim=2)).sum(
            dim=1
        )
    return query + layer.output_proj(sums)


def plain_attention(layer, query, query_pos, feature_maps, reference_points, **cameras):
    """Each camera takes only its own queries."""
    fractions, in_front, visible = fractions_of(reference_points, **cameras)
    sums, counts = torch.zeros_like(query), torch.zeros(*query.shape[:2], 1)
    for sample, camera in itertools.product(range(len(query)), range(3)):
        own = visible[sample, :, :, camera].any(dim=1)
        counts[sample, own] += 1
        queries = (query + query_pos)[sample, own]
        offsets = layer.sampling_offsets(queries).view(-1, 2, 2, 4, 2)
        weights = layer.attention_weights(queries).view(-1, 2, 8).softmax(dim=2).view(-1, 2, 2, 4)
        weights = weights * in_front[sample, own, :, camera].repeat(1, 2)[:, None, None]
        around = fractions[sample, own, :, camera].repeat(1, 2, 1)
        for head, level in itertools.product(range(2), range(2)):
            channels = slice(4 * head, 4 * head + 4)
            value = layer.value_proj(feature_maps[level][sample, camera].movedim(0, 2)).movedim(2, 0)[
                channels
            ]
            samples = bilinear(value, around + offsets[:, head, level] / torch.tensor(value.shape[:0:-1]))
            sums[sample, own, channels] += (samples * weights[:, head, level, :, None]).sum(dim=1)
    assert {0, 1, 2} <= set(counts.flatten().tolist())
    return query + layer.output_proj(sums / counts.clamp(min=1))


PLAIN = {LIFT: plain_lift, AGGREGATION: plain_aggregation, ATTENTION: plain_attention}


def as_on_a_gpu():
    """Where no count can be read."""
    return mock.patch("driveops.camera._conditions.is_tracing", return_value=True)


@each_path
@pytest.mark.parametrize("reads_counts", [True, False])
def test_values_and_gradients(kind, options, reads_counts, device):
    layer, arguments = scrambled(kind, **options), inputs(kind)
    expected = with_gradients(lambda **given: PLAIN[kind](layer, **given), layer, arguments)
    assert all(each.any() for each in expected[1])
    with contextlib.nullcontext() if reads_counts else as_on_a_gpu():
        actual = with_gradients(layer.to(device), layer, moved(arguments, device))
    assert_close(moved(actual, "cpu"), expected)


@pytest.mark.cuda
@each_kind
def test_on_cuda_a_refused_camera_gives_nan_in_its_sample(kind, device):
    arguments = inputs(kind)
    arguments["camera_to_ego"][1, 2] = arguments["camera_to_ego"][1, 2].T.clone()
    result = tree_leaves(scrambled(kind).to(device)(**moved(arguments, device)))[0]
    assert result.isnan().flatten(1).any(dim=1).tolist() == [False, True]


@pytest.mark.cpu
@each_path
def test_it_compiles_to_one_graph(kind, options):
    layer, arguments = scrambled(kind, **options), inputs(kind)
    torch.compiler.reset()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    assert_close(with_gradients(compiled, layer, arguments), with_gradients(layer, layer, arguments))
    if "capacity" in options:
        arguments["reference_points"].data[1] = torch.tensor([5, 0, 0])
        assert compiled(**arguments).isnan().double().mean(dim=(1, 2)).tolist() == [0, 1]


@pytest.mark.cpu
@each_path
def test_on_a_gpu_nothing_waits_or_stays_on_the_host(kind, options):
    layer, arguments = scrambled(kind, **options), inputs(kind)
    expected = layer(**arguments)
    with as_on_a_gpu(), counted_calls() as counts:
        layer(**arguments)
    assert not counts.waits
    with pretend_gpu.in_place():
        results = layer.cuda()(**tree_map_only(torch.Tensor, torch.Tensor.cuda, arguments))
        results = tree_map_only(torch.Tensor, torch.Tensor.cpu, results)
    assert_close(results, expected)


def painted(cameras, camera, row, column, depth):
    """Images with one bright pixel, and the point that it shows."""
    images = torch.zeros(1, 3, 1, HEIGHT, WIDTH, dtype=torch.float64)
    images[0, camera, 0, row, column] = 1
    pixels = images.new_tensor([column, row, depth]).expand(1, 3, 1, 3)
    return images, points_at(pixels, **cameras)[0, camera, 0]


@pytest.mark.parametrize(("camera", "row", "column"), [(0, 9, 31), (1, 14, 3), (2, 12, 22)])
def test_a_painted_pixel_arrives_in_its_cell(camera, row, column):
    cameras = rig(1)
    images, (x, y, z) = painted(cameras, camera, row, column, BINS[3])
    cell = [math.floor((z + 2) / 2), math.floor(y + 8), math.floor(x + 3)]
    layer = build(LIFT, in_channels=1, out_channels=1, dtype=torch.float64)
    unit = torch.eye(len(BINS) + 1)
    layer.load_state_dict({"head.weight": unit[-1].view(-1, 1, 1, 1), "head.bias": 1000 * unit[3]})
    assert layer(images, **cameras)[0][0, 0].nonzero().tolist() == [cell]

    # The attention's queries are the same cells, in the same order.
    center = ATTENTION.bev_reference_points(**GRID).view(16, 12, 2, 3)[cell[1], cell[2], cell[0]]
    assert center.tolist() == [cell[2] - 2.5, cell[1] - 7.5, 2 * cell[0] - 1]


@with_queries
def test_a_painted_pixel_arrives_in_the_query_that_lies_on_its_ray(kind):
    cameras = rig(1)
    images, point = painted(cameras, 1, 9, 20, 6.0)
    beside, behind = (painted(cameras, 1, 9, column, depth)[1] for column, depth in ((21, 6.0), (20, -6.0)))
    points = torch.stack([point, beside, behind])[None]
    if kind is AGGREGATION:
        # The box is turned by a right angle, so its front lies towards +y.
        layer = kind(1, 1, 1, 3, fixed_points=[(0.5, 0, 0)], num_learned_points=0, dtype=torch.float64)
        sides_and_yaw = points.new_tensor([4, 2, 1, math.pi / 2]).expand(1, 3, 4)
        places, share = torch.cat([points - torch.tensor([0, 2, 0]), sides_and_yaw], dim=2), 1 / 3
    else:
        layer, places, share = kind(1, 1, 1, 1, dtype=torch.float64), points[:, :, None], 1
        torch.nn.init.zeros_(layer.sampling_offsets.bias)
        torch.nn.init.ones_(layer.value_proj.weight)
    torch.nn.init.ones_(layer.output_proj.weight)
    output = layer(points.new_zeros(1, 3, 1), [images], places, **cameras)
    assert_close(output.flatten(), points.new_tensor([share, 0, 0]))


@with_queries
@pytest.mark.parametrize("mode", ["autocast", torch.bfloat16, torch.float16], ids=str)
def test_half_precision_still_finds_a_pixel_of_a_wide_image(kind, mode):
    """Column 2901 of 3000 is 0.45 of a box's length, or one pixel, from the query's own place."""
    cameras = torch.eye(3)[None, None], torch.eye(4)[None, None]
    if kind is AGGREGATION:
        layer = kind(1, 1, 1, 1, fixed_points=[(0.45, 0, 0)], num_learned_points=0)
        places = torch.tensor([[[x - 1800, 0, 1, 4000, 1, 1, 0] for x in (2901.0, 2902.0)]])
    else:
        layer, places = kind(1, 1, 1, 1), torch.tensor([[[[2900.0, 0, 1]], [[2901, 0, 1]]]])
        torch.nn.init.ones_(layer.value_proj.weight)
    torch.nn.init.ones_(layer.output_proj.weight)
    dtype = torch.bfloat16 if mode == "autocast" else mode
    image, query = (
        (torch.arange(3000) == 2901).to(dtype).view(1, 1, 1, 1, -1),
        torch.zeros(1, 2, 1, dtype=dtype),
    )
    with torch.autocast("cpu", dtype, enabled=mode == "autocast"):
        output = (layer if mode == "autocast" else layer.to(dtype))(
            query, [image], places, *cameras, image_size=(1, 3000)
        )
    assert_close(output.flatten(), torch.tensor([1, 0], dtype=dtype), rtol=0, atol=0.01)


@each_kind
@pytest.mark.parametrize("mode", ["autocast", torch.bfloat16, torch.float16], ids=str)
def test_half_precision_is_close(kind, mode):
    layer, arguments = scrambled(kind), inputs(kind)
    expected = tree_leaves(layer(**arguments))[0]
    dtype = torch.float32 if mode == "autocast" else mode
    with torch.autocast("cpu", torch.bfloat16, enabled=mode == "autocast"):
        (result, *_), gradients = with_gradients(layer.to(dtype), layer, cast(arguments, dtype))
    assert result.dtype == (torch.bfloat16 if kind is LIFT and mode == "autocast" else dtype)
    assert (result - expected).norm() < 0.01 * expected.norm()
    assert all(each.isfinite().all() for each in gradients)


@pytest.mark.parametrize(
    ("kind", "name", "values"), [(LIFT, "depth_bins", BINS), (AGGREGATION, "fixed_points", FIXED)]
)
def test_casts_leave_the_geometry_alone(kind, name, values):
    layer = build(kind, dtype=torch.bfloat16)
    model = torch.nn.Sequential(layer)
    for convert in model.eval, model.half, model.float, model.bfloat16, lambda: copy.deepcopy(model).half():
        assert_close(getattr(convert()[0], name), torch.tensor(values, dtype=torch.float64), rtol=0, atol=0)
    assert name not in layer.state_dict()


@each_kind
def test_a_state_dict_restores_a_layer_from_the_meta_device(kind):
    trained, arguments = scrambled(kind), inputs(kind)
    emptied, assigned = (build(kind, device="meta", dtype=torch.float64) for _ in range(2))
    on_meta = emptied(**moved(arguments, "meta"))
    emptied.to_empty(device="cpu").load_state_dict(trained.state_dict())
    assigned.load_state_dict(trained.state_dict(), assign=True)
    expected = trained(**arguments)
    assert [each.shape for each in tree_leaves(on_meta)] == [each.shape for each in tree_leaves(expected)]
    for layer in emptied, assigned:
        assert_close(layer(**arguments), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("kind", "layers"),
    [
        (LIFT, ["head"]),
        (AGGREGATION, ["learned_points", "attention_weights", "output_proj"]),
        (ATTENTION, ["sampling_offsets", "attention_weights", "value_proj", "output_proj"]),
    ],
)
def test_the_keys_of_saved_checkpoints(kind, layers):
    assert list(build(kind).state_dict()) == [
        f"{name}.{part}" for name in layers for part in ("weight", "bias")
    ]


@pytest.mark.parametrize(
    ("kind", "options", "axis"),
    [
        *[(LIFT, {}, axis) for axis in ("batch_size", "num_cameras")],
        *[(AGGREGATION, {}, axis) for axis in ("batch_size", "num_queries", "height")],
        *itertools.product(
            [ATTENTION], [{}, {"capacity": 20}], ["batch_size", "num_queries", "num_cameras", "height"]
        ),
    ],
)
def test_empty_inputs_keep_every_gradient(kind, options, axis):
    layer, arguments = scrambled(kind, **options), inputs(kind, **{axis: 0})
    results, gradients = with_gradients(layer, layer, arguments)
    expected = (len(arguments["feats"]), 3, *GRID["grid_size"]) if kind is LIFT else arguments["query"].shape
    assert results[0].shape == expected
    assert all(each.isfinite().all() for each in (*results, *gradients))


@with_queries
def test_a_query_that_no_camera_sees_gets_only_the_bias(kind):
    layer, arguments = scrambled(kind), inputs(kind)
    arguments.get("boxes", arguments.get("reference_points"))[..., 0] -= 1000
    assert_close(with_gradients(layer, layer, arguments)[0][0], arguments["query"] + layer.output_proj.bias)


@with_queries
def test_a_nan_place_makes_its_query_nan(kind):
    arguments = inputs(kind)
    arguments.get("boxes", arguments.get("reference_points"))[1, 4, ..., 0] = math.nan
    assert scrambled(kind)(**arguments).isnan().any(dim=2).nonzero().tolist() == [[1, 4]]


@with_queries
def test_packed_maps_shared_places_and_an_identity(kind):
    layer, arguments = scrambled(kind), inputs(kind)
    shared = {
        name: arguments[name][:1] for name in arguments.keys() & {"boxes", "reference_points", "query_pos"}
    }
    expected = layer(**arguments | {name: torch.cat([each, each]) for name, each in shared.items()})
    packed, identity = driveops.pack_feature_maps(arguments["feature_maps"]), torch.randn_like(expected)
    actual = layer(**arguments | shared | {"feature_maps": packed}, identity=identity)
    assert_close(actual - identity, expected - arguments["query"])


@pytest.mark.parametrize(
    ("kind", "option"), [(AGGREGATION, "dropout"), (AGGREGATION, "point_dropout"), (ATTENTION, "dropout")]
)
def test_dropout_acts_only_in_training(kind, option):
    layer, arguments = scrambled(kind, **{option: 1.0}), inputs(kind)
    assert_close(
        layer(**arguments), arguments["query"] + layer.output_proj.bias * (option == "point_dropout")
    )
    assert_close(layer.eval()(**arguments), PLAIN[kind](layer, **arguments))


def test_the_lists_of_queries_are_no_longer_than_needed():
    arguments = inputs(ATTENTION)
    cameras = {name: arguments[name] for name in rig(0)}
    counts = fractions_of(arguments["reference_points"], **cameras)[2].any(dim=2).sum(dim=1).amax(dim=1)
    fewest, most = sorted(counts.tolist())
    assert fewest < most < 20
    target = "driveops.nn._spatial_cross_attention.deformable_attention"
    with mock.patch(target, wraps=driveops.deformable_attention) as operator:
        scrambled(ATTENTION)(**arguments)
        with as_on_a_gpu():
            assert scrambled(ATTENTION, capacity=most)(**arguments).isfinite().all()
            overflowed = scrambled(ATTENTION, capacity=fewest)(**arguments)
    assert [call.args[3].shape[1] for call in operator.call_args_list] == [most, most, fewest]
    assert overflowed.isnan().double().mean(dim=(1, 2)).tolist() == (counts == most).tolist()
    with pytest.raises(ValueError, match=f"capacity must be at least .* sees, {most}, got {most - 1}$"):
        scrambled(ATTENTION, capacity=most - 1)(**arguments)


def test_the_attention_refuses_cameras_with_maps_of_their_own():
    arguments = inputs(ATTENTION)
    features, shapes, starts = driveops.pack_feature_maps(arguments["feature_maps"])
    turned = torch.cat([shapes[:2], shapes[2:].flip(2)])
    for tables in (turned, starts), (shapes, starts.flip(0)):
        with pytest.raises(ValueError, match="feature_maps must be laid out as by pack_feature_maps"):
            scrambled(ATTENTION)(**arguments | {"feature_maps": (features, *tables)})


@pytest.mark.parametrize("rounding", ["floor", "trunc"])
def test_the_plan_of_one_sample_serves_a_batch(rounding):
    layer, feats, cameras = scrambled(LIFT, rounding=rounding), inputs(LIFT)["feats"], rig(1)
    cells = layer.plan(**cameras, featmap_size=feats.shape[3:])
    bins = feats.new_tensor(BINS)
    assert torch.equal(
        cells,
        driveops.reference.frustum_cells(bins, **cameras, **GRID, featmap_size=(6, 10), rounding=rounding),
    )
    repeated = tree_map_only(torch.Tensor, lambda each: torch.cat([each, each]), cameras)
    assert_close(layer(feats, cells=cells), layer(feats, **repeated))


def test_the_head_may_be_replaced():
    layer, arguments = scrambled(LIFT), inputs(LIFT)
    expected = layer(**arguments | {"feats": arguments["feats"].relu()})
    layer.head = torch.nn.Sequential(torch.nn.ReLU(), layer.head)
    assert_close(layer(**arguments), expected)
    layer.head = torch.nn.Identity()
    with pytest.raises(ValueError, match=r"^LiftSplat: head's result must be \[B \* N, D \+ C=10, H, W\]"):
        layer(**arguments)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (LIFT, {"depth_bins": 59}, "depth_bins must be a sequence of numbers, got 59"),
        (LIFT, {"depth_bins": []}, "depth_bins must be one or more depths"),
        (LIFT, {"depth_bins": [1, math.nan]}, "depth_bins must be finite"),
        (LIFT, {"depth_bins": torch.ones(2, device="meta")}, "depth_bins must be numbers"),
        (LIFT, {"point_range": (-5, 5, -5, 5, -1, 1)}, "point_range must be three minima and three larger"),
        (LIFT, {"grid_size": (9, 9)}, r"grid_size must be \(Z, Y, X\)"),
        (LIFT, {"rounding": "ceil"}, "rounding must be one of"),
        (LIFT, {"out_channels": 0}, "out_channels must be at least 1, got 0"),
        (AGGREGATION, {"num_groups": 3}, "num_groups must be a divisor of 8, got 3"),
        (AGGREGATION, {"fixed_points": [(0, 0)]}, r"fixed_points must be \[count, 3\]"),
        (AGGREGATION, {"fixed_points": [], "num_learned_points": 0}, "num_learned_points must be at least 1"),
        (ATTENTION, {"num_heads": 3}, "num_heads must be a divisor of 8, got 3"),
        (ATTENTION, {"capacity": 0.3}, "capacity must be of integers"),
    ],
)
def test_wrong_settings(kind, options, message):
    with pytest.raises(ValueError, match=f"^{kind.__name__}: {message}"):
        build(kind, **options)


MAPS = [torch.ones(2, 3, CHANNELS, 2, 2)] * 2
WRONG_FOR_BOTH = [
    ({"query": torch.ones(2, 30, 7)}, r"query must be \[B, Q, E=8\], got \[2, 30, 7\]"),
    ({"query_pos": torch.ones(30, 2, 8)}, r"query_pos must be \[B=2, Q=30, E=8\]"),
    ({"identity": torch.ones(2, 1, 8)}, r"identity must be \[B=2, Q=30, E=8\]"),
    ({"feature_maps": MAPS[0]}, "feature_maps must be a list of"),
    ({"feature_maps": MAPS[:1]}, "feature_maps must be of B=2, E=8 and L=2, got B=2, E=8 and L=1"),
    ({"intrinsics": torch.ones(2, 4, 3, 3)}, r"intrinsics must be \[B=2, N=3, 3 or 4, 3 or 4\]"),
]


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        *[(kind, *case) for kind in (AGGREGATION, ATTENTION) for case in WRONG_FOR_BOTH],
        (LIFT, {"feats": torch.ones(6, 8, 6, 10)}, r"feats must be \[B, N, C=8, H, W\]"),
        (LIFT, {"image_size": None}, "intrinsics, camera_to_ego and image_size must all be given"),
        (LIFT, {"cells": torch.ones(1)}, "cells must be given in place of a calibration"),
        (AGGREGATION, {"boxes": torch.ones(2, 30, 11)}, r"boxes must be \[B=2, Q=30, 7\]"),
        (AGGREGATION, {"boxes": torch.ones(2, 30, 7).long()}, "boxes must be floating point"),
        (AGGREGATION, {"feature_maps": [MAPS[0][:, :2]] * 2, **rig(2, 2)}, "feature_maps must be of N=3"),
        (
            ATTENTION,
            {"reference_points": torch.ones(2, 30, 3)},
            r"reference_points must be \[B=2, Q=30, Z, 3\]",
        ),
        (
            ATTENTION,
            {"reference_points": torch.ones(2, 30, 3, 3)},
            "reference_points must be of a Z that divides",
        ),
    ],
)
def test_wrong_arguments(kind, change, message):
    with pytest.raises(ValueError, match=f"^{kind.__name__}: {message}"):
        scrambled(kind)(**inputs(kind) | change)
