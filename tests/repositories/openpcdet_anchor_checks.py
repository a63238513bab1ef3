"""Compares OpenPCDet's anchor assigner with its speed-up. Start it in the checkout's tools folder."""

import numpy as np
import torch
from anchor_scenes import assert_same_targets, scenes
from detectors import FRAMES
from easydict import EasyDict
from pcdet.config import cfg_from_yaml_file
from pcdet.models import dense_heads
from speedups import both_ways, own_code

from driveops.cli.frames import read_frame
from driveops_testing.calls import counted_calls

NAME = "AxisAlignedTargetAssigner.assign_targets"
# A configuration, the channels that its head takes, its frame and its grid.
HEADS = [
    ("kitti_models/pointpillar", 384, "kitti", (432, 496, 1)),
    ("kitti_models/second_multihead", 512, "kitti", (1408, 1600, 40)),
    ("nuscenes_models/cbgs_pp_multihead", 384, "nuscenes", (512, 512, 1)),
]


def build(path, channels, grid, shrink=1):
    """A head on a part of its range, with cells of the usual size."""
    config = cfg_from_yaml_file(f"cfgs/{path}.yaml", EasyDict())
    extent = np.array(config.DATA_CONFIG.POINT_CLOUD_RANGE, np.float32) / ([shrink, shrink, 1] * 2)
    settings, names = config.MODEL.DENSE_HEAD, config.CLASS_NAMES
    head_type = dense_heads.__all__[settings.NAME]
    return head_type(settings, channels, len(names), names, np.array(grid) // shrink, extent, False)


def padded(head, batch):
    """As the loader gives them: numbers from 1 in the last column, and rows of zeros at the end."""
    extras = 2 * (head.box_coder.code_size > 8)
    rows = [torch.cat([boxes, boxes[:, :extras].sin(), labels[:, None] + 1], 1) for boxes, labels in batch]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)


def compare(head, boxes, case):
    before = boxes.clone()
    ours, theirs = both_ways(lambda: head.assign_targets(boxes), NAME)
    assert_same_targets((ours, boxes), (theirs, before), case)
    return int((ours["box_cls_labels"] > 0).sum())


def scenes_of(head, num_random=1000):
    anchors = torch.cat([each.flatten(0, -2)[:, :7] for each in head.anchors])
    return {case: padded(head, batch) for case, batch in scenes(anchors, head.num_class, num_random).items()}


def check_awkward_scenes(head):
    batches = scenes_of(head)
    positives = {case: compare(head, boxes, case) for case, boxes in batches.items()}
    assert positives["no boxes"] == 0 < positives["ordinary"]

    odd = batches["ordinary"].clone()
    odd[0, 1], odd[0, 2:6, -1], odd[0, 6, 6:-1] = 0, 0, torch.nan
    odd[0, -1, :-1] = 0
    odd[0, -1, :7] = torch.tensor([2, -3, -6, 4, 2, 1, 0])
    compare(head, odd, "a hole, the number 0, NaN from the angle on, and a last box whose sum is 0")
    compare(head, odd[:1, -1:], "such a box alone")
    with torch.autocast("cpu"):
        compare(head, batches["ordinary"], "autocast")

    found = set()
    for boxes in batches["ordinary"], batches["crowded"].repeat(3, 1, 1):
        with counted_calls() as counts:
            head.assign_targets(boxes)
        found.add((counts.calls.total(), counts.waits.total()))
    [(calls, waits)] = found
    assert calls <= 50, calls
    assert waits == 0


def check_changes(head):
    assigner, boxes = head.target_assigner, scenes_of(head, 40)["crowded"]
    assigner.norm_by_num_examples = True
    compare(head, boxes, "weights by the number of examples")
    head.anchors[-1][..., 6] += np.pi / 4
    compare(head, boxes, "anchors that were turned in place")
    head.anchors[1] = head.anchors[1] * 1.1
    compare(head, boxes, "anchors that were replaced")
    assigner.class_names = np.array(["Tram", *assigner.class_names[:0:-1]])
    compare(head, boxes, "classes in another order, and one without anchors")

    encode = head.box_coder.encode_torch
    for owner, name, value in [
        (assigner, "pos_fraction", 0.5),
        (assigner, "match_height", True),
        (assigner, "unmatched_thresholds", dict.fromkeys(assigner.unmatched_thresholds, 0.7)),
        (head.box_coder, "encode_torch", lambda *arguments: encode(*arguments) * 2),
    ]:
        usual = getattr(owner, name)
        setattr(owner, name, value)
        torch.manual_seed(0)
        ours = head.assign_targets(boxes)
        torch.manual_seed(0)
        with own_code():
            torch.testing.assert_close(ours, head.assign_targets(boxes), rtol=0, atol=0)
        setattr(owner, name, usual)


def check_the_frame(head, channels, frame):
    numbers = {name.lower(): number for number, name in enumerate(head.class_names)}
    labels = torch.tensor([numbers.get(name.lower(), 0) for name in frame.labels])
    mirrored = frame.boxes * torch.tensor([1, -1, 1, 1, 1, 1, -1])
    boxes = padded(head, [(frame.boxes, labels), (mirrored[1:], labels[1:])])
    assert compare(head, boxes, "the frame") > 0
    features = torch.randn(2, channels, *head.anchors[0].shape[1:3])

    def step():
        head({"spatial_features_2d": features, "gt_boxes": boxes, "batch_size": 2})
        loss, parts = head.get_loss()
        return parts, torch.autograd.grad(loss, list(head.parameters()))

    torch.testing.assert_close(*both_ways(step, NAME), rtol=1e-4, atol=1e-5)


def main():
    for path, channels, source, grid in HEADS:
        check_awkward_scenes(build(path, channels, grid, shrink=8))
        check_changes(build(path, channels, grid, shrink=8))
        check_the_frame(build(path, channels, grid), channels, read_frame(FRAMES / source))
        print("compared", path)


if __name__ == "__main__":
    main()
