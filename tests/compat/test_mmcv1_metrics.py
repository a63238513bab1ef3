"""The mends for BEVFormer's family, on small look-alikes of Shapely, nuscenes-devkit and VAD."""

import importlib
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

import driveops.compat

STRTREE = """
import numpy

class STRtree:
    def __init__(self, geometries):
        self.geometries = numpy.array(geometries, dtype=object)

    def query(self, geometry):
        return numpy.flatnonzero([bool(each & geometry) for each in self.geometries])
"""
METRIC = """
from shapely.strtree import STRtree

LINES = [{1, 2}, {3}, {2, 4}]
TREE, INDEX_BY_ID = STRtree(LINES), {id(line): index for index, line in enumerate(LINES)}

def for_shapely_1(line):
    for found in TREE.query(line):
        yield INDEX_BY_ID[id(found)]

def for_shapely_2(line):
    for found in TREE.query(line):
        yield INDEX_BY_ID[id(LINES[found])]

def ported(line):
    for found in TREE.query(line):
        found = TREE.geometries[found]
        yield INDEX_BY_ID[id(found)]

def without_a_loop(line):
    return TREE.query(line).tolist()
"""


@pytest.fixture
def load(write, monkeypatch):
    monkeypatch.setattr(ForkingPickler, "_extra_reducers", dict(ForkingPickler._extra_reducers))

    def load_module(name, mmcv="1.7.2", shapely="2.1.0"):
        write("mmcv/__init__.py", f"__version__ = '{mmcv}'")
        write("shapely/__init__.py", f"__version__ = '{shapely}'")
        write("shapely/strtree.py", STRTREE)
        write("nuscenes/eval/detection/data_classes.py", "CLASS_NAMES = {'car': 50, 'barrier': 30}.keys()")
        write("metric.py", METRIC)
        driveops.compat.install(only="mmcv1")
        importlib.import_module("mmcv")
        return importlib.import_module(name)

    return load_module


@pytest.mark.parametrize("function", ["for_shapely_1", "for_shapely_2", "ported", "without_a_loop"])
@pytest.mark.parametrize(("line", "expected"), [({2}, [0, 2]), ({3}, [1]), ({5}, [])])
def test_code_for_either_shapely_finds_the_lines(load, function, line, expected):
    assert list(getattr(load("metric"), function)(line)) == expected


@pytest.mark.parametrize("versions", [{"mmcv": "2.2.0"}, {"shapely": "1.8.5"}], ids=str)
def test_other_versions_keep_their_query(load, versions):
    assert not hasattr(load("metric", **versions).STRtree.query, "__wrapped__")


def test_class_names_reach_a_worker_in_order(load):
    names = load("nuscenes.eval.detection.data_classes").CLASS_NAMES
    received = pickle.loads(ForkingPickler.dumps(names))
    assert (type(received), list(received)) == (type(names), ["car", "barrier"])
    with pytest.raises(TypeError, match="dict_keys"):
        pickle.dumps(names)


def test_vads_collision_metric_gets_its_tensors_on_one_device(write, load):
    write(
        "projects/mmdet3d_plugin/VAD/planner/metric_stp3.py",
        """
        class PlanningMetric:
            def evaluate_coll(self, trajs, gt_trajs, segmentation):
                return [(each.device.type, len(each)) for each in (trajs, gt_trajs, segmentation)]
        """,
    )
    metric = load("projects.mmdet3d_plugin.VAD.planner.metric_stp3").PlanningMetric()
    seen = metric.evaluate_coll(torch.zeros(1), torch.zeros(2), segmentation=torch.zeros(3, device="meta"))
    assert seen == [("meta", 1), ("meta", 2), ("meta", 3)]
