"""The "npu" device, mx_driving's patcher and its samplers."""

import importlib
import subprocess
import sys
import threading
import types
from pathlib import Path

import pytest
import torch
from systems import needs_gloo

import driveops.compat
from driveops.compat._ecosystems import choose
from driveops.compat._torch_npu import patches


def torch_state():
    owners = torch.Tensor, torch.nn.Module, torch.autocast, torch.autograd, torch.cuda, threading.Thread
    modes = torch.overrides._get_current_function_mode_stack()
    tags = list(torch.serialization._package_registry)
    return [dict(vars(owner)) for owner in owners], modes, tags, hasattr(torch, "npu")


@pytest.mark.slow
@needs_gloo
def test_a_script_for_ascend_runs(tmp_path):
    script = Path(__file__).with_name("ascend_script.py")
    result = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr


def test_torch_changes_only_with_the_import():
    before = torch_state()
    driveops.compat.install()
    with pytest.raises(ModuleNotFoundError):
        exec("import torch_npu", {"__name__": "mmengine.device.utils"})
    assert torch_state() == before
    exec("import mx_driving", {"__name__": "mmengine.utils.misc"})  # a configuration's `custom_imports`
    importlib.import_module("mx_driving.patcher").default_patcher.apply()
    assert torch.ones(1, device="npu").npu() == 1
    patches.changes.close()
    assert torch_state() == before


def test_the_device_can_be_declined():
    before = torch_state()
    driveops.compat.install()
    sys.modules["torch_npu"] = None
    importlib.import_module("mx_driving.patcher").Patcher().apply()
    assert torch_state() == before


def test_names_on_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: device)
    driveops.compat.install()
    importlib.import_module("torch_npu.contrib.transfer_to_npu")
    assert [str(torch.device(*name)) for name in (["npu"], ["npu:1"], ["npu", 1], ["cpu"])] == [
        *("cuda", "cuda:1", "cuda:1", "cpu")
    ]
    assert torch.npu.set_device("npu:1") == torch.npu.set_device(device="npu:1") == "cuda:1"
    assert torch.npu.device_count() == 2
    assert patches._backend("cpu:gloo,npu:hccl") == "cpu:gloo,cuda:nccl"
    assert patches._gpu_only([1, "npu:0"]) == [1, "cuda:0"]


@pytest.mark.parametrize("name", ["npu:", "npu:x", "npus"])
def test_other_names_are_still_refused(torch_npu, name):
    with pytest.raises(RuntimeError, match="device"):
        torch.ones(1, device=name)


@pytest.fixture
def patcher(mx):
    return mx.patcher


@pytest.fixture
def model(monkeypatch):
    module = types.ModuleType("a_model")
    exec("def double(x): return 2 * x\nclass Layer:\n twice = staticmethod(double)\nlog = []", vars(module))
    monkeypatch.setitem(sys.modules, "a_model", module)
    return module


def test_every_path_imports(mx):
    packages = [package for record in choose(["mx_driving"]) for package in record.packages]
    for modules in (modules for package in packages for modules in package.exports.values()):
        for path, names in modules.items():
            assert set(names.split()) <= set(importlib.import_module(path).__all__)
    with mx.default_patcher_builder.build(allow_internal_format=True) as applied:
        assert applied.is_applied
        assert torch.ones(1).cuda() == 1


@pytest.mark.filterwarnings("error")
def test_a_builder_applies_functions_once_by_priority(patcher, model):
    def note(module, options):
        module.log.append(options["text"])

    def unwanted(module, options):
        module.log.append("unwanted")

    patch = patcher.Patch
    builder = patcher.PatcherBuilder().add_module_patch("absent", patch(patcher.msda), patch(patcher.index))
    builder.add_module_patch("a_model", patch(note, {"text": "b"}, 1), patch(note, {"text": "a"}))
    builder.add_module_patch("a_model", patch(unwanted)).disable_patches("unwanted", "index")
    builder.add_module_patch("absent", patch(note, patch_failure_warning=False))
    with builder.build(), builder.build():
        assert model.log == ["a", "b"]


def test_atomic_patches(patcher, model):
    atomic = patcher.AtomicPatch

    class Mine(patcher.Patch):
        @classmethod
        def patches(cls, options=None):
            return [
                atomic("a_model.absent.name", abs),
                atomic("a_model.double", "math.sqrt", runtime_check=(0).__le__, aliases=["a_model.root"]),
                atomic("a_model.Layer.twice", target_wrapper=lambda old: lambda x: old(x) + 1),
                atomic("a_model.size", abs, replacement_wrapper=lambda new: lambda x: -new(x)),
                atomic("a_model.log", "math.pi", precheck=lambda: False),
            ]

    with pytest.warns(UserWarning, match=r"a_model\.absent\.name was not applied"):
        patcher.Patcher().add(Mine, patcher.MSDA, patcher.TensorIndex()).apply()
    assert (model.double(9), model.root(-9), model.Layer().twice(1), model.size(3)) == (3, -18, 3, -3)
    patcher.Patcher().add(Mine).disable(Mine).apply()
    assert (model.Layer.twice(1), model.log) == (3, [])


def test_what_the_patcher_cannot_do_is_said(patcher):
    for name in "with_profiling", "brake_at", "skip_import", "replace_import", "inject_import":
        with pytest.raises(NotImplementedError, match=f"{name} is not provided"):
            getattr(patcher.Patcher(), name)("argument")
    with pytest.warns(UserWarning, match="msda cannot be disabled"):
        patcher.Patcher().disable(patcher.MSDA)
    with pytest.raises(TypeError, match="expected a Patch subclass"):
        patcher.Patcher().add(patcher.msda)
    with pytest.raises(TypeError, match=r"expected Patch\(function\)"):
        patcher.Patcher().add_module_patch("mmcv", patcher.msda)
    with pytest.raises(ValueError, match="got neither"):
        patcher.AtomicPatch("a.b")


def test_the_version_of_mmcv_is_borrowed(mx, tmp_path, monkeypatch):
    sources = {
        "mmcv": "__version__ = '1.7.2'",
        "mmdet": "from mmcv import __version__ as seen",
        "mmdet3d": "",
    }
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.setitem(sys.modules, name, None)  # so that it is removed afterwards
        del sys.modules[name]
    monkeypatch.syspath_prepend(tmp_path)
    mx.patch_mmcv_version("1.6.0")
    assert (sys.modules["mmdet"].seen, sys.modules["mmcv"].__version__) == ("1.6.0", "1.7.2")


@pytest.mark.parametrize("name", ["DynamicDistributedSampler", "ReplicasDistributedSampler"])
def test_samplers_even_the_voxels_of_a_bucketed_dataset(mx, name):
    class Frames(mx.dataset.PointCloudDynamicDataset):
        def __len__(self):
            return len(self.infos)

    frames, sampler = Frames(), getattr(mx.dataset, name)
    frames.infos = [{"voxel_num": count} for count in torch.randperm(402).tolist()]
    with pytest.raises(ValueError, match="buckets must hold each of the 402 indices once, got 0"):
        sampler(frames, 2, 0)
    frames.sorting()
    with pytest.raises(ValueError, match="bucket_capacity must be a positive integer, got 0"):
        frames.bucketing(bucket_capacity=0)
    frames.buckets = frames.bucketing(bucket_capacity=8)
    assert (frames.infos[0]["voxel_num"], frames.buckets[-1]) == (401, [400, 401])
    voxels = torch.tensor([[frames.infos[i]["voxel_num"] for i in sampler(frames, 2, r)] for r in (0, 1)])
    assert sorted(voxels.flatten().tolist()) == list(range(402))
    assert voxels.diff(dim=0).abs().float().mean() < 10  # 134 at random


def test_uniform_buckets(mx):
    dataset = types.SimpleNamespace(sorted_ids=[4, 2, 0, 1, 3])
    buckets = mx.dataset.utils.UniformBucketingDynamicDataset.bucketing(dataset, num_buckets=3)
    assert buckets == [[4, 2], [0, 1], [3]]
