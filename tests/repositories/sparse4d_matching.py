"""Tests that run in a checkout of Sparse4D: its targets with the speed-ups and without."""

import itertools
from unittest import mock

import pytest
import torch
from mmcv import Config
from projects.mmdet3d_plugin.models.detection3d import target
from repositories.matching_scenes import SCENES, scene
from speedups import both_ways, own_code
from torch.testing import assert_close

import driveops
from driveops_testing.calls import counted_calls

SAMPLE, DENOISE = "SparseBox3DTarget.sample", "SparseBox3DTarget.get_dn_anchors"
SETTINGS = Config.fromfile("projects/configs/sparse4dv3_temporal_r50_1x8_bs6_256x704.py").model.head.sampler


def build(kind=target.SparseBox3DTarget, **changes):
    return kind(**{name: value for name, value in SETTINGS.items() if name != "type"} | changes)


def predictions(batch, queries=300, dtype=torch.float32):
    """As the head gives them, cut from 11 columns. Every third query repeats the one before it."""
    logits, boxes = (torch.randn(batch, queries, columns, dtype=dtype) for columns in (10, 11))
    boxes[..., :2] *= 30
    for each in logits, boxes:
        each[:, 1::3] = each[:, :-1:3]
    return (4 * logits).requires_grad_(), boxes.requires_grad_()[..., :10]


def ids_of(labels):
    return [torch.randperm(1000, dtype=torch.int32)[: len(each)] for each in labels]


def assert_same(ours, theirs):
    assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", [*SCENES, "unknown velocities"])
@pytest.mark.parametrize("queries", [20, 300])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_sample(name, queries, dtype):
    boxes, labels = scene(name, dtype)
    predicted = predictions(len(boxes), queries, dtype)
    for sampler in build(), build(reg_weights=None, cls_wise_reg_weights=None, alpha=0.3, box_weight=0.1):
        assert_same(*both_ways(lambda s=sampler: s.sample(*predicted, labels, boxes), SAMPLE))


def test_sample_with_narrow_logits_under_autocast():
    (boxes, labels), (logits, predicted) = scene("real"), predictions(2)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(*both_ways(lambda: build().sample(logits.bfloat16(), predicted, labels, boxes), SAMPLE))


@pytest.mark.parametrize("name", SCENES)
def test_denoising_anchors_and_the_next_random_number(name):
    boxes, labels = scene(name)
    ids = ids_of(labels)
    for groups, temporal, negatives, most in itertools.product([0, 1, 5], [0, 1], [False, True], [0, 32]):
        sampler = build(
            num_dn_groups=groups, num_temp_dn_groups=temporal, add_neg_dn=negatives, max_dn_gt=most
        )
        assert_same(
            *both_ways(lambda s=sampler: (s.get_dn_anchors(labels, boxes, ids), torch.rand(1)), DENOISE)
        )
    assert_same(*both_ways(lambda: build(dn_noise_scale=0.3).get_dn_anchors(labels, boxes), DENOISE))


def test_thousands_of_random_boxes():
    sampler = build()
    for seed in range(40):
        boxes, labels = scene("random", seed=seed)
        predicted, ids = predictions(len(boxes), 900), ids_of(labels)

        def step(boxes=boxes, labels=labels, predicted=predicted, ids=ids):
            return sampler.get_dn_anchors(labels, boxes, ids), sampler.sample(*predicted, labels, boxes)

        assert_same(*both_ways(step, SAMPLE, DENOISE))


@pytest.mark.parametrize("name", ["real", "one box", "random"])
def test_costs_have_the_librarys_last_bit(name):
    boxes, labels = scene(name)
    predicted = predictions(len(boxes), 301)

    def arguments_of(module, solver):
        torch.manual_seed(0)
        with mock.patch.object(module, solver, wraps=getattr(module, solver)) as spy:
            build().sample(*predicted, labels, boxes)
            build().get_dn_anchors(labels, boxes)
        return [call.args for call in spy.call_args_list]

    (costs, counts), (denoising_costs, _) = arguments_of(driveops, "linear_assignment")
    with own_code():
        theirs = [torch.from_numpy(cost) for (cost,) in arguments_of(target, "linear_sum_assignment")]
    assert_same(
        [*(cost[:, :count] for cost, count in zip(costs, counts, strict=True)), *denoising_costs], theirs
    )


def test_losses_and_gradients_of_the_head():
    from mmdet.models import build_head

    config = Config.fromfile("projects/configs/sparse4dv3_temporal_r50_1x8_bs6_256x704.py").model.head
    config.instance_bank.anchor, config.operation_order = torch.zeros(900, 11).tolist(), ["refine"]
    head, (boxes, labels) = build_head(config), scene("real")
    leaves = [torch.randn(2, 300, columns, requires_grad=True) for columns in (10, 11, 2)]
    outputs = {
        name: [each] for name, each in zip(["classification", "prediction", "quality"], leaves, strict=True)
    }

    def step():
        losses = head.loss(outputs, {"gt_labels_3d": labels, "gt_bboxes_3d": boxes})
        return losses, torch.autograd.grad(sum(losses.values()), leaves)

    assert_same(*both_ways(step, SAMPLE))


def test_what_scipy_refuses_is_refused():
    boxes, labels = scene("real")
    boxes[1][0, 3] = 0  # whose logarithm puts it infinitely far from every query
    for call in (
        lambda: build().sample(*predictions(2), labels, boxes),
        lambda: build().get_dn_anchors(labels, boxes),
    ):
        with pytest.raises(ValueError, match="linear_assignment: cost must be"):
            call()
        with own_code(), pytest.raises(ValueError, match=r"infeasible|invalid numeric"):
            call()


def test_one_wait_each_and_calls_that_do_not_follow_the_boxes():
    totals = set()
    for name in "real", "coinciding":
        boxes, labels = scene(name)
        predicted, ids = predictions(2), ids_of(labels)
        with counted_calls() as counts:
            build().sample(*predicted, labels, boxes)
            build().get_dn_anchors(labels, boxes, ids)
        assert counts.waits.total() == 2
        totals.add(counts.calls.total())
    assert len(totals) == 1


@pytest.mark.parametrize("method", ["_cls_cost", "_box_cost", "encode_reg_target"])
def test_a_subclass_keeps_its_method(method):
    def negated(self, *arguments):
        return [-each for each in getattr(target.SparseBox3DTarget, method)(self, *arguments)]

    fork = build(type("Fork", (target.SparseBox3DTarget,), {method: negated}))
    (boxes, labels), predicted = scene("real"), predictions(2)

    def step(sampler):
        torch.manual_seed(0)
        return sampler.sample(*predicted, labels, boxes), sampler.get_dn_anchors(labels, boxes)

    with own_code():
        expected = step(fork)
    assert_same(step(fork), expected)
    assert not torch.equal(step(build())[0][1], expected[0][1])
