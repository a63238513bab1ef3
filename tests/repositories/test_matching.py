"""The speed-ups of other projects' Hungarian matching, whose tests run in each project's checkout."""

from pathlib import Path

import pytest
from repositories.programs import driveops_run

pytestmark = [pytest.mark.repositories, pytest.mark.usefixtures("frames")]

HERE = Path(__file__).parent


def run_tests(name, checkout, stack=None):
    options = "-q", "--tb=short", "--noconftest", "--import-mode=importlib", "--config-file=/dev/null"
    arguments = "-m", "pytest", *options, "-p", "no:cacheprovider", HERE / name
    assert " passed" in driveops_run(*arguments, cwd=checkout, path=[checkout, HERE.parent], stack=stack)


def test_sparse4d(clone):
    run_tests("sparse4d_matching.py", clone("Sparse4D"), "mmdet3d-1.0")


@pytest.mark.parametrize("project", ["DETR3D", "PETR"])
def test_the_projects_of_mmdetection3d(mmdetection3d, project, monkeypatch):
    monkeypatch.setenv("PROJECT", project)
    run_tests("detr3d_matching.py", mmdetection3d)
