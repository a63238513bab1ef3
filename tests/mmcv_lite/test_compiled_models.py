"""Two models on a compiled mmcv, as it is and after driveops has taken over."""

import subprocess
import sys

import detectors
import pytest
import torch

pytestmark = [pytest.mark.models, pytest.mark.mmcv]


@pytest.mark.parametrize("name", ["pointpillars", "centerpoint-pillar"])
def test_boxes_and_losses_are_the_same(name, tmp_path):
    for library, launcher in ("mmcv", []), ("driveops", ["-m", "driveops", "run"]):
        arguments = detectors.__file__, name, tmp_path / library, "1", library
        subprocess.run([sys.executable, *launcher, *arguments], check=True)
    ours, theirs = (torch.load(tmp_path / library) for library in ("driveops", "mmcv"))
    assert all(len(boxes) > 10 for boxes in theirs["boxes"])
    torch.testing.assert_close(ours["boxes"], theirs["boxes"], rtol=0, atol=0)
    torch.testing.assert_close(ours["losses"], theirs["losses"], rtol=1e-6, atol=0)  # the speed-ups' rounding
