"""The speed-ups of mmdetection3d's CenterHead, against its own code."""

import importlib

import center_cases as cases
import pytest
import torch
from speedups import both_ways, own_code
from torch.testing import assert_close

from driveops_testing.calls import counted_calls

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("ops")]

TARGETS, LOSSES = "CenterHead.get_targets", "CenterHead.loss_by_feat"


def make_head(norm_bbox=True, **changes):
    from mmdet3d.registry import MODELS
    from mmengine.registry import init_default_scope

    init_default_scope("mmdet3d")
    torch.manual_seed(0)
    return MODELS.build(
        {
            "type": "CenterHead",
            "in_channels": 2,
            "share_conv_channel": 4,
            "tasks": [{"class_names": names} for names in cases.TASKS],
            "common_heads": {"reg": (2, 1), "height": (1, 1), "dim": (3, 1), "rot": (2, 1), "vel": (2, 1)},
            "separate_head": {"type": "SeparateHead", "head_conv": 4, "final_kernel": 1},
            "bbox_coder": {"type": "CenterPointBBoxCoder", **cases.CODER},
            "loss_bbox": {"type": "mmdet.L1Loss", "reduction": "mean", "loss_weight": 0.25},
            "num_heatmap_convs": 1,
            "norm_bbox": norm_bbox,
            "train_cfg": cases.TRAIN_CONFIG | changes,
        }
    )


def instances_of(samples):
    from mmdet3d.structures import LiDARInstance3DBoxes
    from mmengine.structures import InstanceData

    return [
        InstanceData(
            bboxes_3d=LiDARInstance3DBoxes(boxes, box_dim=9, origin=(0.5, 0.5, 0.5)), labels_3d=labels
        )
        for boxes, labels in samples
    ]


@pytest.mark.parametrize("case", cases.CASES)
def test_targets(case):
    head, batch = make_head(), instances_of(cases.batch_of(case))
    before = [each.bboxes_3d.tensor.clone() for each in batch]
    cases.compare_targets(lambda: head.get_targets(batch), TARGETS, case)
    assert_close([each.bboxes_3d.tensor for each in batch], before, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "changes",
    [{"max_objs": 4, "dense_reg": 2}, {"norm_bbox": False}, {"gaussian_overlap": 0.7, "min_radius": 0}],
    ids=str,
)
def test_targets_with_other_settings(changes):
    head, batch = make_head(**changes), instances_of([cases.scattered(60), cases.scattered(7)])
    batch[0].labels_3d[::9] = cases.NUM_CLASSES
    cases.compare_targets(lambda: head.get_targets(batch_gt_instances_3d=batch), TARGETS)


@pytest.mark.parametrize(
    ("case", "autocast"),
    [("real", False), ("real", True)]
    + [(case, False) for case in ("no boxes", "one sample without boxes", "coinciding", "degenerate")],
)
def test_losses_and_gradients(case, autocast):
    head, batch = make_head(), instances_of(cases.batch_of(case))
    features = torch.randn(len(batch), 2, *cases.MAP_SIZE)

    def step():
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            predictions = head([features])
            losses = head.loss_by_feat(predictions, batch)
        return losses, predictions, torch.autograd.grad(sum(losses.values()), list(head.parameters()))

    ours, theirs = both_ways(step, TARGETS, LOSSES)
    assert list(ours[0]) == list(theirs[0])
    assert_close(ours, theirs, equal_nan=True)


def test_calls_do_not_grow_with_the_boxes_and_none_waits():
    head, counts = make_head(), []
    for sizes in (1, 2), (300, 200):
        batch = instances_of(map(cases.scattered, sizes))
        predictions = head([torch.randn(len(batch), 2, *cases.MAP_SIZE)])
        with counted_calls() as counted:
            head.loss_by_feat(predictions, batch)
        assert not counted.waits
        counts.append(counted.calls)
    assert counts[0] == counts[1]


def test_a_subclass_keeps_its_targets():
    head, batch = make_head(), instances_of([cases.scattered(9)])

    class Fork(type(head)):
        def get_targets_single(self, instances):
            heatmaps, *others = super().get_targets_single(instances)
            return [each / 2 for each in heatmaps], *others

    head.__class__ = Fork
    assert max(each.max() for each in head.get_targets(batch)[0]) == 0.5


def test_a_subclass_may_take_other_ground_truth():
    head, samples = make_head(), [cases.scattered(9)]
    usual = head.get_targets_single
    head.get_targets_single = lambda sample: usual(*instances_of([sample]))
    found = head.get_targets(samples)
    cases.assert_same_targets(found, make_head().get_targets(instances_of(samples)))


def test_boxes_that_need_a_gradient_get_it():
    head, batch = make_head(), instances_of([cases.scattered(9)])
    boxes = batch[0].bboxes_3d.tensor.requires_grad_()
    _, regression, _, masks = head.get_targets(batch)
    torch.cat(regression)[..., 2].sum().backward()
    assert boxes.grad[:, 2].sum() == torch.cat(masks).sum() > 0


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_tasks_targets_can_be_edited(batch_size):
    cases.assert_tasks_are_apart(make_head().get_targets(instances_of([cases.scattered(40)] * batch_size)))


def test_a_changed_radius_is_kept(monkeypatch):
    head, batch = make_head(), instances_of([cases.scattered(9)])
    usual = head.get_targets(batch)
    module = importlib.import_module(type(head).__module__)
    monkeypatch.setattr(module, "gaussian_radius", lambda sizes, min_overlap: 20)
    changed = head.get_targets(batch)
    with own_code():
        cases.assert_same_targets(changed, head.get_targets(batch))
    assert torch.cat(changed[0], dim=1).sum() > 2 * torch.cat(usual[0], dim=1).sum()


def test_another_loss_gets_the_librarys_arguments():
    head, batch, seen = make_head(), instances_of([cases.scattered(9)]), []
    head.loss_bbox.forward = lambda predicted, target, weight, avg_factor: seen.append(weight.shape)
    head.loss_by_feat(head([torch.randn(1, 2, *cases.MAP_SIZE)]), batch)
    assert seen == [(1, 500, 10)] * len(cases.TASKS)


def test_a_hook_on_the_loss_sees_the_loss():
    head, batch, seen = make_head(), instances_of([cases.scattered(9)]), []
    head.loss_bbox.register_forward_hook(lambda module, arguments, loss: seen.append(loss))
    losses = head.loss_by_feat(head([torch.randn(1, 2, *cases.MAP_SIZE)]), batch)
    assert_close(seen, [loss for name, loss in losses.items() if name.endswith("bbox")])


def test_a_loss_may_be_a_function():
    head, batch = make_head(), instances_of([cases.scattered(9)])
    del head.loss_cls
    head.loss_cls = lambda scores, heatmaps, avg_factor: 7
    assert head.loss_by_feat(head([torch.randn(1, 2, *cases.MAP_SIZE)]), batch)["task0.loss_heatmap"] == 7
