"""Mends that need no real mmcv 1.x. Those that do are in tests/mmcv1."""

import importlib
import sys

import pytest
import torch

import driveops.compat

pytestmark = pytest.mark.cpu


@pytest.mark.filterwarnings("ignore:torch.range is deprecated")
def test_a_range_follows_its_index_to_another_device(write):
    write("mmcv/__init__.py", "__version__ = '1.7.2'")
    write("mmdet3d/models/necks/view_transformer.py", "import mmcv, torch\nrows = lambda: torch.range(0, 3)")
    driveops.compat.install(only="mmcv1")
    rows = importlib.import_module("mmdet3d.models.necks.view_transformer").rows()
    assert rows[torch.tensor([1, 2], device="meta")].is_meta
    kept = rows[torch.tensor([True, False, False, True])]
    assert kept.tolist() == [0, 3]
    assert type(kept) is type(rows + 1) is type(rows[1:]) is torch.Tensor


def test_the_overlaps_of_mmcv_1_4_need_no_functions_on_3d_boxes(write):
    write("mmcv/__init__.py", "__version__ = '1.4.0'")
    write(
        "mmcv/ops/iou3d.py",
        """
        from mmcv import _ext

        def boxes_iou_bev(first, second):
            _ext.iou3d_boxes_iou_bev_forward(first, second, ious := first.new_empty(len(first), len(second)))
            return ious

        def nms_bev(boxes, scores, thresh): ...
        """,
    )
    driveops.compat.install(only="mmcv")
    boxes = torch.tensor([[0.0, 0, 2, 2, 0], [0, 0, 1, 2, 0]])
    assert importlib.import_module("mmcv.ops.iou3d").boxes_iou_bev(boxes[:1], boxes).tolist() == [[1, 0.5]]


def test_an_earlier_registry_is_left_alone(write):
    """Its arguments have other names."""
    write("mmcv/__init__.py", "__version__ = '1.4.0'")
    write("mmcv/utils/registry.py", "class Registry:\n    def _register_module(self, module_class): return 1")
    driveops.compat.install(only="mmcv1")
    assert importlib.import_module("mmcv.utils.registry").Registry()._register_module(module_class=int) == 1


@pytest.mark.parametrize("name", ["DCNv3", "zoo.DCNv3", "zoo.GeometricKernelAttention"])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_users_file_with_an_extensions_name_stays_theirs(write, name, is_late):
    write(f"{name.replace('.', '/')}.py", "class Layer: pass")
    if is_late:
        importlib.import_module(name)
    driveops.compat.install()
    assert [each for each in vars(importlib.import_module(name)) if not each.startswith("__")] == ["Layer"]


def test_an_eggs_loader_counts_as_compiled(write, monkeypatch):
    monkeypatch.syspath_prepend(
        write("DCNv3-1.0.egg/DCNv3.py", "raise ImportError('for another torch')").parent
    )
    monkeypatch.setitem(sys.modules, "DCNv3", None)  # so that it is removed afterwards
    del sys.modules["DCNv3"]
    driveops.compat.install()
    assert importlib.import_module("DCNv3").dcnv3_forward.__module__.startswith("driveops")
