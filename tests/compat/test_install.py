"""What `install()` does to the import system."""

import importlib
import importlib.util
import pickle
import subprocess
import sys
import types

import pytest
import torch

import driveops.compat

PATHS = {
    "mx_driving": "bev_pool deformable_aggregation grid_sampler3d_v1 npu_deformable_aggregation "
    "roi_align_rotated",
    "mx_driving.detection": "roi_align_rotated",
    "mx_driving.fused": "npu_deformable_aggregation",
    "mx_driving.point": "bev_pool",
    "mx_driving.ops.bev_pool": "BEVPool bev_pool",
    "mx_driving.ops.grid_sampler3d_v1": "GridSamplerFunction grid_sampler3d_v1",
    "mx_driving.ops.npu_deformable_aggregation": "AdsDeformableAggregation deformable_aggregation "
    "npu_deformable_aggregation",
    "mx_driving.ops.roi_align_rotated": "RoIAlignRotatedFunction roi_align_rotated",
    "mx_driving._C": "npu_bev_pool npu_bev_pool_backward npu_deformable_aggregation "
    "npu_deformable_aggregation_backward npu_roi_align_rotated_grad_v2 roi_align_rotated_v2_forward_npu",
    "torch_npu": "npu_anchor_response_flags",
}


def test_is_opt_in_and_lazy():
    script = """
import importlib.util, sys, driveops
assert "driveops.compat" not in sys.modules
import driveops.compat
assert importlib.util.find_spec("mx_driving") is None
driveops.compat.install()
assert not {"mx_driving", "torch_npu", "driveops.compat._mx_camera"} & set(sys.modules)
import mx_driving
assert not {"mx_driving.point", "mx_driving._C", "torch_npu"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_install_is_the_only_public_name():
    assert [name for name in vars(driveops.compat) if not name.startswith("_")] == ["install"]


def test_a_second_call_changes_nothing(mx):
    finders = list(sys.meta_path)
    assert driveops.compat.install() is None
    assert sys.meta_path == finders
    assert importlib.import_module("mx_driving") is mx


@pytest.mark.parametrize("path", PATHS)
def test_names_import_and_pickle(path):
    driveops.compat.install()
    module = importlib.import_module(path)
    assert importlib.util.find_spec(path).loader is not None
    assert module.__all__ == PATHS[path].split()
    for name in module.__all__:
        member = getattr(module, name)
        assert pickle.loads(pickle.dumps(member)) is member


def test_submodules_are_attributes(mx):
    assert mx.point.bev_pool is mx.ops.bev_pool.bev_pool is mx.bev_pool
    assert mx._C is sys.modules["mx_driving._C"]


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("import mx_driving; mx_driving.unknown", AttributeError),
        ("import mx_driving.ops.unknown", ModuleNotFoundError),
        ("from mx_driving import unknown", ImportError),
        ("from mx_driving._C import unknown", ImportError),
        ("from torch_npu.unknown import anything", ImportError),
    ],
)
def test_a_missing_name_says_so(statement, error):
    driveops.compat.install()
    with pytest.raises(error, match=r"\.unknown is not provided by driveops\.compat"):
        exec(statement, {})


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize(
    ("real", "submodule", "other"), [("mx_driving", "point", "torch_npu"), ("torch_npu", "npu", "mx_driving")]
)
def test_a_real_package_is_left_alone(real, submodule, other, imported, tmp_path, monkeypatch):
    if imported:
        sys.modules[real] = types.ModuleType(real)
        vars(sys.modules[real]).update(REAL=True, __path__=[])
    else:
        (tmp_path / real).mkdir()
        (tmp_path / real / "__init__.py").write_text("REAL = True")
        monkeypatch.syspath_prepend(tmp_path)
    driveops.compat.install()
    assert importlib.import_module(other).__spec__.origin == "driveops.compat"
    assert [name for name in vars(importlib.import_module(real)) if not name.startswith("_")] == ["REAL"]
    with pytest.raises(ModuleNotFoundError, match="No module named"):
        importlib.import_module(f"{real}.{submodule}")
    assert hasattr(torch, "npu") == (real != "torch_npu")


def test_probes_find_no_device(torch_npu):
    assert torch.npu is torch_npu.npu
    assert not torch.npu.is_available()
    assert torch.npu.device_count() == 0


def test_an_existing_torch_npu_attribute_is_kept():
    torch.npu = existing = object()
    driveops.compat.install()
    importlib.import_module("torch_npu")
    assert torch.npu is existing
