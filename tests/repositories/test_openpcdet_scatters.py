from pathlib import Path

import pytest
from repositories.programs import CUDA_IS_CPU, driveops_run

pytestmark = pytest.mark.repositories

PROGRAM = Path(__file__).with_name("openpcdet_scatters.py")


def test_the_canvas_and_its_gradient_are_the_librarys(openpcdet):
    path = [openpcdet, PROGRAM.parents[1], CUDA_IS_CPU]
    log = driveops_run("--report", PROGRAM, cwd=openpcdet / "tools", path=path)
    assert "Replaces `PointPillarScatter.forward`" in log
    assert "Replaces `PointPillarScatter3d.forward`" in log
