"""Compares TransFusion's targets, losses and gradients with the speed-up and without.

Start it under the drop-in, in a checkout: transfusion_heads.py mmdetection3d|openpcdet.
"""

import sys

import numpy as np
import pytest
import torch
from detectors import FRAMES, Detector
from speedups import both_ways, own_code

from driveops.cli.frames import read_frame
from driveops_testing.calls import counted_calls

CLASSES, PROPOSALS, CELLS = 10, 200, 180
NAME = "TransFusionHead.get_targets"


class Mmdetection3d:
    def __init__(self):
        self.detector = Detector("bevfusion-lidar")
        self.head = self.detector.model.bbox_head

    def run(self, samples, predicted):
        from mmdet3d.structures import LiDARInstance3DBoxes
        from mmengine.structures import InstanceData

        truth = [
            InstanceData(bboxes_3d=LiDARInstance3DBoxes(boxes, box_dim=9), labels_3d=labels)
            for boxes, labels in samples
        ]
        targets = self.head.get_targets(truth, [predicted])
        return targets, self.head.loss_by_feat(([predicted],), truth)


class OpenPCDet:
    def __init__(self):
        from pcdet.config import cfg, cfg_from_yaml_file
        from pcdet.models.dense_heads.transfusion_head import TransFusionHead

        cfg_from_yaml_file("cfgs/nuscenes_models/transfusion_lidar.yaml", cfg)
        extent = np.array(cfg.DATA_CONFIG.POINT_CLOUD_RANGE, dtype=np.float32)
        grid, voxel = np.array([1440, 1440, 40]), [0.075, 0.075, 0.2]
        self.head = TransFusionHead(cfg.MODEL.DENSE_HEAD, 8, CLASSES, cfg.CLASS_NAMES, grid, extent, voxel)

    def run(self, samples, predicted):
        rows = [torch.cat([boxes, labels[:, None] + 1], dim=1) for boxes, labels in samples]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        truth = padded[..., :-1], padded[..., -1].long() - 1
        targets = self.head.get_targets(*truth, predicted)
        total, parts = self.head.loss(*truth, predicted)
        return targets, parts | {"loss": total}


def drawn(count, reach=54):
    sizes = torch.rand(count, 3) ** 2 * 12 + 0.2
    places = (torch.rand(count, 3) * 2 - 1) * torch.tensor([reach, reach, 2])
    return torch.cat([places, sizes, 2 * torch.randn(count, 3)], dim=1), torch.randint(CLASSES, (count,))


def cases():
    frame = read_frame(FRAMES / "nuscenes")
    real = torch.nn.functional.pad(frame.boxes, (0, 2)), torch.arange(len(frame.boxes)) % CLASSES
    yield "the real frame", [real, (real[0][::2], real[1][::2])]
    yield "outside the range", [drawn(60, reach=62), drawn(9, reach=500)]
    boxes, labels = drawn(40)
    boxes[:, :2] = (boxes[:, :2] / 0.6).round() * 0.6
    boxes[:4, 0], boxes[4:8, 1] = 54, -54.3
    yield "on the cells' borders", [(boxes, labels)]
    yield "coinciding", [(boxes.repeat(3, 1), labels.repeat(3)), (boxes[:1].repeat(9, 1), labels[:9])]
    yield "more boxes than proposals", [drawn(260), drawn(1), drawn(200)]
    for count in range(1, 120, 4):
        yield f"{count} boxes", [drawn(count), drawn(count // 2 + 1)]


def predictions(samples, dtype):
    """Some are near a box, so that IoUs count."""
    sizes = {"center": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2, "heatmap": CLASSES}
    predicted = {name: torch.randn(len(samples), size, PROPOSALS) for name, size in sizes.items()}
    for centers, (boxes, _) in zip(predicted["center"], samples, strict=True):
        near = min(len(boxes) // 2, PROPOSALS)
        centers[:, :near] += (boxes[:near, :2].T + 54) / 0.6
        centers[:, near:] += CELLS * torch.rand(2, PROPOSALS - near)
    predicted["dense_heatmap"] = torch.randn(len(samples), CLASSES, CELLS, CELLS)
    return {name: values.to(dtype).requires_grad_() for name, values in predicted.items()}


def step(library, samples, dtype=torch.float32):
    leaves = predictions(samples, dtype)
    targets, losses = library.run(samples, {name: leaf.clone() for name, leaf in leaves.items()})
    total = sum(value for name, value in losses.items() if "loss" in name)
    return targets, losses, torch.autograd.grad(total, list(leaves.values()))


def assert_same(ours, theirs, case):
    assert list(map(type, ours[0])) == list(map(type, theirs[0])), case
    assert torch.equal(ours[0][-1] == 1, theirs[0][-1] == 1), case
    torch.testing.assert_close(
        ours, theirs, rtol=1e-6, atol=1e-9, equal_nan=True, msg=lambda text: f"{case}: {text}"
    )


def compare_heads(library):
    for case, samples in list(cases()):
        assert_same(*both_ways(lambda samples=samples: step(library, samples), NAME), case)
    samples = [drawn(30), drawn(12)]
    samples[0][0][5, 3], samples[1][0][0, 4], samples[0][0][7, 7:] = 0, 0, torch.nan
    assert_same(*both_ways(lambda: step(library, samples), NAME), "flat boxes, and an unknown velocity")
    samples = [drawn(30), drawn(12)]
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(*both_ways(lambda: step(library, samples, torch.bfloat16), NAME), "autocast")


def check_what_is_left_to_the_library(library):
    def compare(call):
        torch.manual_seed(0)
        ours = call()
        torch.manual_seed(0)
        with own_code():
            torch.testing.assert_close(ours, call())

    head, samples = library.head, [drawn(4), drawn(3)]
    if isinstance(library, OpenPCDet):
        settings, name = head.model_cfg.TARGET_ASSIGNER_CONFIG, "MIN_RADIUS"
        boxes, labels = zip(*samples, strict=True)
        for truth in (boxes, labels), (boxes[0][None], labels[0][None]):  # not padded, and one sample of two
            compare(lambda truth=truth: head.get_targets(*truth, predictions(samples, torch.float32)))
    else:
        settings, name = head.train_cfg, "min_radius"
    usual, settings[name] = settings[name], -1
    compare(lambda: step(library, samples))
    settings[name] = usual


def check_samples_without_boxes(library):
    """The libraries fail on these. A sample's targets are those that it has alone, or all background."""
    samples = [drawn(25), drawn(0)]
    torch.manual_seed(0)
    predicted = {name: values.detach() for name, values in predictions(samples, torch.float32).items()}
    targets, _ = library.run(samples, {name: values.clone() for name, values in predicted.items()})
    with own_code():
        alone, _ = library.run(samples[:1], {name: values[:1].clone() for name, values in predicted.items()})
    for index in 0, 1, 2, 3, -1:
        torch.testing.assert_close(targets[index][:1], alone[index])
    torch.testing.assert_close(targets[-3:-1], (25, alone[-2] / 2), rtol=1e-6, atol=0)
    empty, losses, gradients = step(library, [drawn(0), drawn(0)])
    for labels, label_weights, *others in targets, empty:
        assert (labels[1] == CLASSES).all()
        assert (label_weights[1] == 1).all()
        assert not any(others[index][1].any() for index in (0, 1, -1))
    assert all(torch.as_tensor(each).isfinite().all() for each in (*losses.values(), *gradients))


def check_counts(library):
    totals = []
    for count in 3, 150:
        samples = [drawn(count), drawn(count)]
        predicted = predictions(samples, torch.float32)
        with counted_calls() as counts:
            library.run(samples, {name: values.clone() for name, values in predicted.items()})
        totals.append((counts.calls.total(), counts.waits.total()))
    assert totals[0] == totals[1], totals


def check_refusal(library):
    samples = [drawn(5)]
    predicted = {
        name: values.detach() * torch.nan for name, values in predictions(samples, torch.float32).items()
    }
    with pytest.raises(ValueError, match=r"linear_assignment.*nan"):
        library.run(samples, predicted)


def compare_whole_steps(detector):
    def whole_step():
        batch = detector.batch()
        with counted_calls() as counts:
            total, parts = detector.forward(batch)
        return parts, torch.autograd.grad(total, list(detector.model.parameters())), counts

    detector.model.train()
    (*ours, our_counts), (*theirs, their_counts) = both_ways(whole_step, NAME)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-6)
    assert our_counts.calls.total() <= 1000, our_counts.calls
    assert 10 * our_counts.waits.total() <= their_counts.waits.total(), our_counts.waits


def main(name):
    library = Mmdetection3d() if name == "mmdetection3d" else OpenPCDet()
    for check in compare_heads, check_samples_without_boxes, check_counts, check_refusal:
        check(library)
    check_what_is_left_to_the_library(library)
    if name == "mmdetection3d":
        compare_whole_steps(library.detector)


if __name__ == "__main__":
    main(*sys.argv[1:])
