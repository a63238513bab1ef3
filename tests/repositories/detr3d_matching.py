"""Tests that run in a checkout of mmdetection3d: the assigner of the project that `PROJECT` names.

DETR3D and PETR register the same names, so each needs a process of its own.
"""

import os
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from mmdet3d.registry import TASK_UTILS
from mmengine import Config
from repositories.matching_scenes import SCENES, scene
from speedups import both_ways, own_code
from torch.testing import assert_close

from driveops.compat._speedup import Speedup
from driveops.compat._speedups.record import ECOSYSTEM
from driveops_testing.calls import counted_calls

NAME, PROJECT = "HungarianAssigner3D.assign", os.environ["PROJECT"]
OTHER_PROJECT = "DETR3D" if PROJECT == "PETR" else "PETR"


@pytest.fixture(scope="module")
def assigner():
    config = Config.fromfile(min(Path("projects", PROJECT, "configs").glob("*.py")))
    with TASK_UTILS.switch_scope_and_registry("mmdet3d"):
        return TASK_UTILS.build(config.model.train_cfg.pts.assigner)


def predictions(queries):
    """The last third of the queries repeat others."""
    rows = torch.arange(queries) % max(2 * queries // 3, 1)
    return (10 * torch.randn(queries, 10, requires_grad=True))[rows], torch.randn(queries, 10)[rows]


def assert_same(assigner, *arguments):
    ours, theirs = both_ways(lambda: vars(assigner.assign(*arguments)), NAME)
    assert_close(ours, theirs)


@pytest.mark.parametrize("name", [*SCENES, "unknown velocities"])
@pytest.mark.parametrize("queries", [0, 20, 900])
def test_assignments(assigner, name, queries):
    for boxes, labels in zip(*scene(name), strict=True):
        assert_same(assigner, *predictions(queries), boxes, labels)
        with torch.autocast("cpu", torch.bfloat16):
            assert_same(assigner, *predictions(queries), boxes, labels)


def test_thousands_of_random_boxes(assigner):
    for seed in range(20):
        for boxes, labels in zip(*scene("random", seed=seed), strict=True):
            assert_same(assigner, *predictions(300), boxes, labels)


@pytest.mark.parametrize("length", [0, -1])
def test_petr_replaces_costs_that_are_not_finite_and_detr3d_refuses_them(assigner, length):
    (boxes, _), (labels, _) = scene("real")
    boxes[::7, 3] = length
    arguments = *predictions(100), boxes, labels
    if PROJECT == "PETR":
        assert_same(assigner, *arguments)
        return
    with pytest.raises(ValueError, match="linear_assignment: cost must be"):
        assigner.assign(*arguments)
    with own_code(), pytest.raises(ValueError, match=r"infeasible|invalid numeric"):
        assigner.assign(*arguments)


def test_one_wait(assigner):
    (boxes, _), (labels, _) = scene("real")
    with counted_calls() as counts:
        assigner.assign(*predictions(100), boxes, labels)
    assert counts.waits.total() == 1


def test_the_other_projects_speedup_leaves_a_copy_of_this_assigner(assigner):
    (patch,) = (each for each in ECOSYSTEM.patches if each.trigger.startswith(f"projects.{OTHER_PROJECT}."))
    copy = type("HungarianAssigner3D", (), {"assign": type(assigner).assign.__wrapped__})
    assert "not a version that the tests compared" in Speedup(patch, Mock(HungarianAssigner3D=copy)).obstacle
