"""The speed-ups of mmdetection3d's anchor heads give what its own code gives."""

import functools
from pathlib import Path

import pytest
import torch
from anchor_scenes import assert_same_targets, scenes
from detectors import MODELS, Detector
from speedups import both_ways, own_code

from driveops_testing.calls import counted_calls

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("ops")]

TARGETS, ANCHORS = "AnchorTrainMixin.anchor_target_3d", "Anchor3DHead.get_anchors"
HARMLESS = ("__len__",)

# A configuration, and the sizes of small maps.
HEADS = {
    "an assigner for each size": (MODELS["second"][0], [(26, 30)]),
    "each class apart": (MODELS["pointpillars"][0], [(26, 30)]),
    "a proposal network": (MODELS["part-a2"][0], [(26, 30)]),
    "three levels": ("pointpillars/pointpillars_hv_fpn_sbn-all_8xb4-2x_nus-3d", [(24, 20), (12, 10), (6, 5)]),
    "a map for each class": ("ssn/ssn_hv_secfpn_sbn-all_16xb2-2x_nus-3d", [(20, 16)] * 5 + [(10, 8)] * 5),
}


@functools.cache
def model_config(path):
    import mmdet3d
    from mmengine import Config

    return Config.fromfile(Path(mmdet3d.__file__).parent / f".mim/configs/{path}.py").model


class Head:
    """A configuration's head on a patch of road, so that its cells keep about their real size."""

    def __init__(self, name, **assigner_settings):
        from mmdet3d.registry import MODELS as REGISTRY
        from mmengine.registry import init_default_scope

        init_default_scope("mmdet3d")
        path, self.sizes = HEADS[name]
        model = model_config(path)
        config = next(model[key] for key in ("bbox_head", "rpn_head", "pts_bbox_head") if key in model)
        train_cfg = model.train_cfg.get("rpn") or model.train_cfg.get("pts") or model.train_cfg
        self.module = REGISTRY.build({**config, "train_cfg": train_cfg.copy(), "test_cfg": None})
        generator = self.module.prior_generator
        generator.ranges = [[0, -5, z, 12, 5, z] for _, _, z, *_ in generator.ranges]
        assigners = self.module.bbox_assigner
        for assigner in assigners if isinstance(assigners, list) else [assigners]:
            vars(assigner).update(assigner_settings)

    def anchors(self, batch_size=1):
        return self.module.get_anchors(self.sizes, [{}] * batch_size, "cpu")

    def scenes(self, num_random=20):
        levels = self.anchors()[0]
        parts = levels[0] if isinstance(levels[0], list) else levels
        return scenes(
            torch.cat([part.flatten(0, -2)[:, :7] for part in parts]), self.module.num_classes, num_random
        )

    def instances(self, batch):
        from mmdet3d.structures import LiDARInstance3DBoxes
        from mmengine.structures import InstanceData

        width = self.module.box_code_size
        wide = [torch.cat([boxes, boxes[:, : width - 7].sin()], dim=1) for boxes, _ in batch]
        return [
            InstanceData(bboxes_3d=LiDARInstance3DBoxes(boxes, box_dim=width), labels_3d=labels)
            for boxes, (_, labels) in zip(wide, batch, strict=True)
        ]

    def targets(self, batch, ignored=None):
        """With what the call leaves in its arguments."""
        anchors, instances = self.anchors(len(batch)), self.instances(batch)
        targets = self.module.anchor_target_3d(
            anchors, instances, [{}] * len(batch), ignored, num_classes=self.module.num_classes
        )
        assert [type(total) for total in targets[6:]] == [int, int]
        return targets, anchors, [torch.is_tensor(each.bboxes_3d) for each in instances]

    def compare(self, batch, case):
        ours, theirs = both_ways(lambda: self.targets(batch), TARGETS, ANCHORS, harmless=HARMLESS)
        assert_same_targets(ours, theirs, case)
        return ours[0]

    def assert_keeps_its_code(self, batch, **arguments):
        with counted_calls() as counts:
            ours = self.targets(batch, **arguments)
        with own_code():
            torch.testing.assert_close(ours, self.targets(batch, **arguments), rtol=0, atol=0, equal_nan=True)
        assert any(caller.endswith(":anchor_target_single_assigner") for caller, _ in counts.calls)


@pytest.mark.parametrize("name", HEADS)
def test_targets_on_awkward_scenes(name):
    head = Head(name)
    totals = {case: head.compare(batch, case)[6] for case, batch in head.scenes().items()}
    assert totals["no boxes"] == 2 < totals["ordinary"]


@pytest.mark.parametrize("name", ["an assigner for each size", "each class apart"])
def test_thousands_of_boxes_some_with_the_label_to_ignore(name):
    head = Head(name)
    head.compare([(boxes, labels - 1) for boxes, labels in head.scenes(1000)["crowded"]], name)


@pytest.mark.parametrize(
    "settings", [{"match_low_quality": False}, {"min_pos_iou": 1e-9}, {"neg_iou_thr": 0.7}], ids=str
)
def test_other_settings_under_autocast(settings):
    head = Head("an assigner for each size", **settings)
    head.module.train_cfg.pos_weight, head.module.dir_limit_offset = 2.5, 0.5
    with torch.autocast("cpu"):
        for case in "ordinary", "within anchors", "degenerate":
            head.compare(head.scenes()[case], case)


@pytest.mark.parametrize("name", ["second", "pointpillars"])
def test_losses_and_gradients_on_the_frame(name):
    detector = Detector(name)
    head = detector.model.bbox_head
    size = {"second": (200, 176), "pointpillars": (248, 216)}[name]
    outputs = [torch.randn(2, 6 * channels, *size).requires_grad_() for channels in (3, 7, 2)]

    def step():
        instances = [sample.gt_instances_3d for sample in detector.batch()["data_samples"]]
        losses = head.loss_by_feat(*([each] for each in outputs), instances, [{}, {}])
        return losses, torch.autograd.grad(sum(sum(each) for each in losses.values()), outputs)

    ours, theirs = both_ways(step, TARGETS, ANCHORS, harmless=HARMLESS)
    assert ours[0]["loss_bbox"][0] > 0
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-7)


def test_calls_do_not_grow_with_the_boxes():
    head = Head("each class apart")
    batches = head.scenes(200)
    head.targets(batches["ordinary"])
    found = set()
    for batch in batches["ordinary"], batches["crowded"]:
        instances = head.instances(batch)
        with counted_calls() as counts:
            head.module.anchor_target_3d(head.anchors(len(batch)), instances, [{}] * len(batch))
        found.add((counts.calls.total(), counts.waits.total()))
    [(calls, waits)] = found
    assert calls <= 60
    assert waits == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"min_pos_iou": 0.0},
        {"gt_max_assign_all": False},
        {"neg_iou_thr": (0.1, 0.4)},
        {"ignore_iof_thr": 0.5},
    ],
    ids=str,
)
def test_settings_that_were_not_compared_keep_the_librarys_code(settings):
    from mmengine.structures import InstanceData

    head = Head("each class apart", **settings)
    batch = head.scenes()["ordinary"]
    head.assert_keeps_its_code(batch, ignored=[InstanceData(bboxes_3d=boxes[:2]) for boxes, _ in batch])


def test_a_box_that_is_not_finite_keeps_the_librarys_code():
    head = Head("an assigner for each size")
    batch = head.scenes()["ordinary"]
    batch[1][0][2, 0] = torch.nan
    head.assert_keeps_its_code(batch)


@pytest.mark.parametrize("part", ["coder", "assigner", "boxes"])
def test_a_fork_keeps_its_code(part, monkeypatch):
    from mmdet3d.structures import LiDARInstance3DBoxes

    head = Head("three levels")
    owner, name = {
        "coder": (head.module.bbox_coder, "encode"),
        "assigner": (head.module.bbox_assigner, "assign_wrt_overlaps"),
        "boxes": (LiDARInstance3DBoxes, "nearest_bev"),
    }[part]
    usual = getattr(owner, name)
    fork = (
        property(lambda boxes: usual.fget(boxes) * 2) if part == "boxes" else lambda a, b: usual(a * 0.9, b)
    )
    monkeypatch.setattr(owner, name, fork)
    head.assert_keeps_its_code(head.scenes()["ordinary"])


def test_a_fork_needs_no_sampler():
    head = Head("three levels")
    batch, other = head.scenes()["ordinary"], Head("three levels")
    head.module.anchor_target_3d_single = functools.partial(other.module.anchor_target_3d_single)
    del head.module.bbox_sampler
    assert_same_targets(head.targets(batch), other.targets(batch), "no sampler")


def test_a_loss_may_scale_the_weights_in_place():
    head, scale = Head("three levels"), torch.ones((), requires_grad=True)
    weights = head.targets(head.scenes()["ordinary"])[0][1][0]
    weights.mul_(scale).sum().backward()
    assert scale.grad == weights.sum() > 0


def test_anchors_are_kept_until_something_changes():
    head = Head("three levels")
    generator = head.module.prior_generator
    changes = [
        lambda: head.anchors()[0][2].add_(1),
        lambda: head.anchors()[0][2].data.add_(1),
        lambda: head.anchors()[0].pop(),
        lambda: generator.ranges[0].__setitem__(0, -3),
        lambda: setattr(head, "sizes", [(4, 4)] * 3),
        lambda: setattr(generator, "anchors_single_range", lambda *_, **__: torch.ones(1, 4, 4, 1, 2, 9)),
    ]
    for change in changes:
        head.anchors()
        with counted_calls() as counts:
            head.anchors()
        assert counts.calls.total() <= 4
        change()
        torch.testing.assert_close(
            head.anchors()[0], generator.grid_anchors(head.sizes, "cpu"), rtol=0, atol=0
        )
