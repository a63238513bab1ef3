"""The speed-ups of CenterPoint's heads in OpenPCDet and mmdetection3d 1.0, against their own code."""

import pytest
from repositories.programs import CUDA_IS_CPU, driveops_run

pytestmark = pytest.mark.repositories

PROGRAM, TESTS = CUDA_IS_CPU.with_name("center_heads.py"), CUDA_IS_CPU.parents[1]


def test_openpcdet(openpcdet):
    assert "All agree" in driveops_run(
        PROGRAM, "openpcdet", cwd=openpcdet, path=[CUDA_IS_CPU, openpcdet, TESTS]
    )


def test_mmdetection3d_1_0(tmp_path):
    assert "All agree" in driveops_run(
        PROGRAM, "mmdet3d-1.0", cwd=tmp_path, path=[TESTS], stack="mmdet3d-1.0"
    )
