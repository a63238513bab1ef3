"""The speed-up of OpenPCDet's anchor assigner gives what its own code gives."""

import pytest
from repositories.programs import CUDA_IS_CPU, driveops_run

pytestmark = pytest.mark.repositories

CHECKS = CUDA_IS_CPU.with_name("openpcdet_anchor_checks.py")


@pytest.mark.usefixtures("frames")
def test_targets_losses_and_gradients_of_single_and_multiple_heads(openpcdet):
    printed = driveops_run(CHECKS, cwd=openpcdet / "tools", path=[openpcdet, CUDA_IS_CPU, CHECKS.parents[1]])
    assert printed.count("compared ") == 3
