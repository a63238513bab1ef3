"""Reads the logs and checkpoints that mmcv's runners and the projects' scripts leave."""

import json
import re

import torch


def logged_records(work_dir, mode):
    """What the runs have logged, in order. The mode is "train" or "val"."""
    lines = [
        line for log in sorted(work_dir.glob("*.log.json")) for line in log.read_text("utf-8").splitlines()
    ]
    return [record for record in map(json.loads, lines) if record.get("mode") == mode]


def printed_scores(log, having=""):
    """The last dictionary with this text that `tools/test.py` prints."""
    printed = re.findall(rf"(?m)^\{{'.*{having}.*", log)
    assert printed, log[-6000:]
    pairs = re.findall(r"'([^']+)': (?:np\.\w+\()?([-+.\de]+|nan)", printed[-1])
    return {name: float(value) for name, value in pairs}


def assert_resumed(first, second, steps, learners, least_change=1e-5):
    """Of two checkpoints, and the `steps` before each. A learner is part of some weights' names."""
    before, after = (torch.load(file, weights_only=True) for file in (first, second))
    for checkpoint, count in zip((before, after), steps, strict=True):
        assert {int(state["step"]) for state in checkpoint["optimizer"]["state"].values()} == {count}
    before, after = before["state_dict"], after["state_dict"]
    assert all(weight.isfinite().all() for weight in after.values())
    for part in learners:
        change = max((after[name] - before[name]).abs().max() for name in before if part in name)
        assert least_change < change < 1e-2, part  # more than decay gives, and less than new weights would
