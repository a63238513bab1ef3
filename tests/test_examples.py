import runpy
import statistics
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.cpu
@pytest.mark.slow
def test_the_camera_model_learns():
    losses = runpy.run_path(str(EXAMPLES / "camera_to_bev.py"))["train"](num_steps=150)
    assert statistics.mean(losses[-20:]) < 0.6 * statistics.mean(losses[:20])
