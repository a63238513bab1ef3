"""mmdetection3d 0.17.1, unbuilt: its own wrappers against its box classes, Shapely and dense layers."""

import json
from pathlib import Path

import pytest
from repositories.programs import CUDA_IS_CPU, driveops_run

pytestmark = pytest.mark.repositories


@pytest.fixture(scope="module")
def verdicts(clone):
    configs = clone("BEVDet") / "configs"  # the installed package has none, and this fork keeps those of 0.17
    checks = Path(__file__).with_name("mmdetection3d_017_checks.py")
    log = driveops_run(checks, configs, cwd=configs, path=[CUDA_IS_CPU], stack="mmdet3d-0.17")
    return json.loads(log.rpartition("result: ")[2].splitlines()[0])


@pytest.mark.parametrize(
    "name",
    [
        "points_in_boxes",
        "roi_aware_pooling",
        "overlaps_and_suppression",
        "voxels",
        "sparse_layers",
        "pointnet_operators",
        "part_a2_learns_and_detects",
    ],
)
def test_check(verdicts, name):
    assert verdicts[name] == "passed", verdicts[name]
