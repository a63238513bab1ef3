"""The sparse backbones of other projects export, unedited, with one table of rules for each level."""

from pathlib import Path

import pytest
from repositories.programs import CUDA_IS_CPU, driveops_run

pytestmark = pytest.mark.repositories

PROGRAM = Path(__file__).with_name("sparse_backbones.py")


@pytest.mark.parametrize("name", ["VoxelBackBone8x", "VoxelResBackBone8x", "UNetV2"])
def test_openpcdet(openpcdet, name):
    log = driveops_run(
        PROGRAM, name, cwd=openpcdet / "tools", path=[openpcdet, PROGRAM.parents[1], CUDA_IS_CPU]
    )
    assert "('submanifold_rules', 4)" in log


def test_the_copy_of_spconv_1_in_mmdetection3d_017(tmp_path):
    log = driveops_run(
        PROGRAM, "SparseEncoder", cwd=tmp_path, path=[PROGRAM.parents[1]], stack="mmdet3d-0.17"
    )
    assert "('submanifold_rules', 4)" in log
