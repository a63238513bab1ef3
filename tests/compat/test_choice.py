"""`install(only=...)`, in this process and in its children."""

import importlib
import importlib.util
import os
import subprocess
import sys

import pytest

import driveops.compat
from driveops.compat._ecosystems import discover

SUPPLIED = {
    "mmcv": "mmcv._ext",
    "mx_driving": "mx_driving",
    "spconv": "spconv",
    "torch_npu": "torch_npu",
    "vendored": "bev_pool_v2_ext",
}

pytestmark = pytest.mark.usefixtures("write")


def served():
    """The ecosystems whose modules this file, which uses the "npu" device, can find."""
    return [name for name, module in SUPPLIED.items() if importlib.util.find_spec(module)]


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        (None, list(SUPPLIED)),
        ("mmcv", ["mmcv"]),
        ("openpcdet", ["spconv", "vendored"]),
        ("torch_npu", ["torch_npu"]),
        ("mx_driving", ["mx_driving", "torch_npu"]),
        (("vendored", "mmcv"), ["mmcv", "vendored"]),
        ([], []),
    ],
)
def test_only_what_is_chosen_or_required_is_served(only, expected):
    driveops.compat.install(only=only)
    assert served() == expected


def test_a_later_call_adds_and_patches_nothing_twice(write):
    write("mmcv/ops/three_nn.py", "import mmcv._ext\nclass ThreeNN: forward = None")
    driveops.compat.install(only="mmcv")
    function = importlib.import_module("mmcv.ops.three_nn").ThreeNN
    patched, report = function.forward, driveops.compat.report()
    driveops.compat.install(only="vendored")
    assert served() == ["mmcv", "vendored"]
    assert function.forward is patched is not None
    assert driveops.compat.report() == report


def test_an_unknown_name_lists_the_names_and_changes_nothing():
    before = dict(os.environ), list(sys.meta_path)
    with pytest.raises(ValueError, match=f"named 'mmdet'. The names are {', '.join(discover())}$"):
        driveops.compat.install(only=["mmcv", "mmdet"])
    assert (dict(os.environ), sys.meta_path) == before


def test_a_child_inherits_the_choice_and_may_add_to_it():
    driveops.compat.install(only="vendored")
    code = """
import importlib.util, sys
found = lambda: [bool(importlib.util.find_spec(name)) for name in ("mmcv._ext", "mx_driving")]
print(found(), "torch" in sys.modules)
import driveops.compat
driveops.compat.install(only="mmcv")
import bev_pool_v2_ext
print(found())
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.splitlines() == ["[False, False] False", "[True, False]"]


def test_only_the_patches_of_mmcvs_operators_bring_mmcv():
    driveops.compat.install(only="mx_driving")
    patcher = importlib.import_module("mx_driving.patcher")
    patcher.Patcher().add(patcher.TensorIndex).apply()
    assert served() == ["mx_driving", "torch_npu"]
    patcher.Patcher().add(patcher.MSDA).apply()
    assert served() == ["mmcv", "mx_driving", "torch_npu"]


def test_the_default_patcher_brings_mmcv():
    code = """
import driveops.compat
driveops.compat.install(only="mx_driving")
from mx_driving.patcher import default_patcher
default_patcher.apply()
import mmcv._ext
print(mmcv._ext.__spec__.origin)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "driveops.compat\n"
