"""Whole training steps of mmdetection3d's models at batch 2, with the drop-in's speed-ups and without.

It prints the forward pass's calls that are not views, its waits, and the times of the head's loss and of the
step. Each way has its own process. Without the speed-ups, driveops still supplies the operators, which
mmcv-lite lacks. Where mmcv is compiled, a third row has no drop-in at all.

It needs the stack `mmdet3d-1.4`, and for `bevfusion-lidar` a checkout of mmdetection3d in PYTHONPATH.
"""

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

from driveops.compat._ecosystems import discover
from driveops_testing.calls import counted_calls

_MODELS = "centerpoint-pillar", "bevfusion-lidar", "second", "pointpillars"
_NO_DROP_IN = "no drop-in"


def _ways() -> dict[str, list[str]]:
    """Python's arguments before the script."""
    others = ",".join(name for name in discover() if name != "speedups")
    run = ["-m", "driveops", "run"]
    ways = {"operators only": [*run, "--only", others], "with speed-ups": run}
    return {_NO_DROP_IN: []} | ways if importlib.util.find_spec("mmcv._ext") else ways


def _now(device: str) -> float:
    torch.get_device_module(device).synchronize()
    return time.perf_counter()


def _loss_seconds(detector: Any, device: str) -> float:
    """From the head's predictions to its losses, which includes the targets."""
    head = getattr(detector.model, "pts_bbox_head", None) or detector.model.bbox_head
    loss, seconds = head.loss_by_feat, []

    def timed(*arguments: Any, **keywords: Any) -> Any:
        start, losses = _now(device), loss(*arguments, **keywords)
        seconds.append(_now(device) - start)
        return losses

    head.loss_by_feat = timed
    detector.forward(detector.batch())
    del head.loss_by_feat
    return sum(seconds)


def _step_seconds(detector: Any, optimizer: torch.optim.Optimizer, device: str) -> float:
    batch, start = detector.batch(), _now(device)
    optimizer.zero_grad()
    detector.forward(batch)[0].backward()
    optimizer.step()
    return _now(device) - start


def _measure(name: str, way: str, device: str, steps: int) -> dict[str, float]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    if way == _NO_DROP_IN:
        vars(importlib.import_module("mmcv"))["__version__"] = "2.1.0"  # or mmdetection3d refuses it
    detector = importlib.import_module("detectors").Detector(name, device)
    optimizer = torch.optim.AdamW(detector.model.train().parameters(), lr=1e-5)
    _step_seconds(detector, optimizer, device)
    batch = detector.batch()
    with counted_calls() as counts:
        detector.forward(batch)
    return {
        "calls": counts.calls.total(),
        "waits": counts.waits.total(),
        "loss": statistics.median(_loss_seconds(detector, device) for _ in range(steps)),
        "step": statistics.median(_step_seconds(detector, optimizer, device) for _ in range(steps)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"of tests/detectors.py; by default {', '.join(_MODELS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=5, help="the times are medians of this many")
    parser.add_argument("--way", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.way:
        print(json.dumps(_measure(options.models[0], options.way, options.device, options.steps)))
        return
    print(f"{'model':<20}{'':<16}{'calls':>7}{'waits':>7}{'loss, ms':>10}{'step, ms':>10}")
    for name in options.models or _MODELS:
        if name == "bevfusion-lidar" and not importlib.util.find_spec("projects"):
            print(f"{name:<20}not measured: PYTHONPATH has no checkout of mmdetection3d")
            continue
        for way, launcher in _ways().items():
            arguments = name, "--way", way, "--device", options.device, "--steps", str(options.steps)
            ran = subprocess.run(
                [sys.executable, *launcher, __file__, *arguments], capture_output=True, text=True
            )
            if ran.returncode:
                print(f"{name:<20}{way:<16}failed: {ran.stderr.strip().splitlines()[-1:]}")
                continue
            row = json.loads(ran.stdout.splitlines()[-1])
            times = f"{row['loss'] * 1e3:10.1f}{row['step'] * 1e3:10.1f}"
            print(f"{name:<20}{way:<16}{row['calls']:7,}{row['waits']:7,}{times}", flush=True)


if __name__ == "__main__":
    main()
