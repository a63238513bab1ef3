"""The speed-up of TransFusion's targets, beside each library's own code."""

from pathlib import Path

import pytest
from repositories.programs import CUDA_IS_CPU, driveops_run

pytestmark = [pytest.mark.repositories, pytest.mark.usefixtures("frames")]

PROGRAM = Path(__file__).with_name("transfusion_heads.py")
TESTS = PROGRAM.parents[1]


@pytest.mark.parametrize(("library", "folder"), [("mmdetection3d", "."), ("openpcdet", "tools")])
def test_targets_losses_and_gradients_are_the_librarys(library, folder, request):
    checkout = request.getfixturevalue(library)
    log = driveops_run(
        "--report", PROGRAM, library, cwd=checkout / folder, path=[checkout, TESTS, CUDA_IS_CPU]
    )
    assert "Replaces `TransFusionHead.get_targets`" in log
