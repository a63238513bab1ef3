"""`driveops bench --device cuda`, on the pretend GPU."""

import importlib
import json
import sys
from dataclasses import replace
from functools import partial
from types import ModuleType, SimpleNamespace

import cuda_stand_ins
import pretend_gpu
import pytest
import torch

import driveops
from driveops.cli.main import main
from driveops.compat import _install
from driveops.compat._finder import Finder
from driveops.compat._mmcv.record import ECOSYSTEM as MMCV
from driveops_testing.bench import command, meters
from driveops_testing.bench.floor import Ceilings
from driveops_testing.bench.measure import measure
from driveops_testing.bench.meters import GpuMeter
from driveops_testing.op_db import OPERATORS
from driveops_testing.operators import sparse_conv
from driveops_testing.workloads import libraries, sparse
from driveops_testing.workloads.workload import Workload

pytestmark = pytest.mark.cpu

CEILINGS = Ceilings(bytes_per_second=1e9, operations_per_second=1e10)
WITH_MMCV_ON_CUDA = [
    *(
        "ball_query",
        "border_align",
        "box_iou_3d",
        "box_iou_quadrilateral",
        "box_iou_rotated",
        "deform_conv2d",
    ),
    *(
        "deformable_attention",
        "furthest_point_sample",
        "furthest_point_sample_from_distances",
        "group_points",
    ),
    *("interpolate_points", "knn", "nms_bev", "nms_cxcywh", "nms_rotated", "points_in_boxes"),
    *(
        "points_in_boxes_mask",
        "roi_align",
        "roi_align_rotated",
        "roi_aware_pool_3d",
        "voxel_coords",
        "voxelize",
    ),
]


@pytest.fixture
def brief_meter(monkeypatch):
    monkeypatch.setattr(GpuMeter, "_BALLAST_BYTES", 64)
    monkeypatch.setattr(GpuMeter, "_CALLS_PER_TURN", 1)
    monkeypatch.setattr(GpuMeter, "_CALLS_PER_BURST", 1)


@pytest.fixture
def bench(brief_meter, tmp_path, monkeypatch):
    """Runs the command, and gives the rows of its JSON."""
    monkeypatch.setattr(command, "measure_ceilings", lambda meter: CEILINGS)
    monkeypatch.setattr(
        command, "_sweep", lambda frame: torch.randn(120, 3) * torch.logspace(-1, 2, 120)[:, None]
    )

    def run(*operators, variant="small"):
        path = tmp_path / "results.json"
        options = [
            "--device",
            "cuda",
            "--variant",
            variant,
            "--no-compile",
            "--rounds",
            "1",
            "--json",
            str(path),
        ]
        with pretend_gpu.in_place():
            assert main(["bench", *operators, *options]) == 0
        report = json.loads(path.read_text())
        assert (report["format_version"], report["device"]) == (1, "cuda")
        return report["results"]

    return run


@pytest.fixture
def install(monkeypatch):
    """Makes a module of the given members. No true library can be imported."""
    for name in [*sys.modules, "mmcv", "torchvision", "spconv", "scipy"]:
        if name.partition(".")[0] in ("mmcv", "torchvision", "spconv", "scipy"):
            monkeypatch.setitem(sys.modules, name, None)

    def make(name, **members):
        module = ModuleType(name)
        vars(module).update(members)
        monkeypatch.setitem(sys.modules, name, module)
        return module

    return make


def as_torchvision(input, rois, size, scale, samples, aligned):
    return driveops.reference.roi_align(input, rois, size, scale, samples, aligned=aligned)


@pytest.mark.usefixtures("install")
def test_every_workload_keeps_to_the_gpu_and_names_only_libraries_that_run_there(bench):
    rows = bench() + bench("anchor_response_flags", variant="model")
    assert {row["operator"] for row in rows} == set(OPERATORS)
    absent = {(peer, row["operator"]) for row in rows for peer in row["peers_left_out"]}
    assert absent == {
        *(("mmcv", operator) for operator in WITH_MMCV_ON_CUDA),
        *(("torchvision", operator) for operator in ("deform_conv2d", "nms_cxcywh", "roi_align")),
        *((f"{library}, any order", "voxelize") for library in ("mmcv", "spconv")),
        ("SciPy", "linear_assignment"),  # to which models on a GPU copy their costs
    }


def test_a_library_is_timed_both_ways_beside_ours(bench, install, capsys):
    install("torchvision.ops", roi_align=as_torchvision)
    rows = bench("roi_align")
    lines = iter(capsys.readouterr().out.splitlines()[1:])
    assert [row["passes"] for row in rows] == ["forward", "both"]
    for row in rows:
        for time, key in ("GPU", "seconds"), ("wall", "wall_seconds"):
            cells, peers = next(lines).split(), row[f"peer_{key}"]
            assert list(peers) == ["torch", "torchvision"]
            assert cells[2:4] == [row["passes"], time]
            assert f"({peers['torchvision'] / row[key]:.1f}x)" in cells


def without_kernels(*arguments):
    raise RuntimeError("implementation for device cuda:0 not found.\nA long trace")


@pytest.mark.parametrize(
    ("align", "passes", "reason"),
    [
        (without_kernels, ["forward", "both"], "implementation for device cuda:0 not found."),
        (lambda *arguments: 2 * as_torchvision(*arguments[:5], True), ["forward", "both"], "disagree"),
        (lambda *arguments: as_torchvision(*arguments[:5], True).detach(), ["both"], "does not require grad"),
    ],
    ids=["no kernels", "another result", "no backward"],
)
def test_a_library_that_fails_loses_only_its_own_times(align, passes, reason, bench, install, capsys):
    install("torchvision.ops", roi_align=as_torchvision)
    install("mmcv.ops", roi_align=align)
    rows = bench("roi_align")
    assert [row["passes"] for row in rows if "mmcv" not in row["peer_seconds"]] == passes
    assert [row["passes"] for row in rows if reason in row["peers_left_out"].get("mmcv", "")] == passes
    assert all("torchvision" in row["peer_wall_seconds"] for row in rows)
    printed = capsys.readouterr().out
    assert f"Left out of roi_align: mmcv ({rows[-1]['peers_left_out']['mmcv']})." in printed
    assert "A long trace" not in printed


def test_our_drop_in_is_not_timed_as_mmcv(bench, install, monkeypatch):
    install("mmcv.ops", box_iou_rotated=driveops.box_iou_rotated)
    assert "mmcv" in bench("box_iou_rotated")[0]["peer_seconds"]
    monkeypatch.setattr(_install, "_FINDER", finder := Finder())
    extension = install("mmcv._ext")
    finder.replace("mmcv._ext", MMCV.extensions[0], extension).take_over(extension)
    (row,) = bench("box_iou_rotated")
    assert list(row["peer_seconds"]) == ["torch"]
    assert row["peers_left_out"] == {"mmcv": "driveops.compat stands in for mmcv in this process"}


def test_spconv_keeps_its_stream_on_a_gpu(install, monkeypatch):
    install("spconv.pytorch")
    build = install("spconv.cppconstants", CPU_ONLY_BUILD=False)
    ops = install("spconv.pytorch.ops", get_current_stream=lambda: 7)
    peer = {"spconv": sparse.spconv_peer(lambda library: ops.get_current_stream)}
    with pretend_gpu.in_place():
        assert [libraries.load(peer, device)[0]["spconv"]() for device in ("cpu", "cuda")] == [7, 7]
        build.CPU_ONLY_BUILD = True
        assert libraries.load(peer, "cuda") == ({}, {"spconv": "this spconv was built without CUDA"})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert libraries.load(peer, "cpu")[0]["spconv"]() == 0


def test_the_encoders_keep_to_the_gpu(bench, install, monkeypatch):
    monkeypatch.setitem(sparse.SPATIAL_SHAPES, "second", [41, 32, 32])
    sites = torch.randn(60, 4), (torch.rand(1, 41, 32, 32) < 0.004).nonzero().int()[:60]
    monkeypatch.setattr(sparse_conv, "voxels_of", lambda model, sweep: sites)
    install("spconv.pytorch", **{name: getattr(driveops.sparse, name) for name in driveops.sparse.__all__})
    install("spconv.cppconstants", CPU_ONLY_BUILD=False)
    rows = bench("sparse_conv", variant="second")
    assert [list(row["peer_wall_seconds"]) for row in rows] == [["torch", "spconv"]] * 2


def test_the_deterministic_mode_is_timed_too_and_tf32_is_off(bench, monkeypatch, capsys):
    settings, bev_pool = set(), driveops.bev_pool

    def watched(*arguments):
        settings.add((torch.are_deterministic_algorithms_enabled(), torch.get_float32_matmul_precision()))
        return bev_pool(*arguments)

    monkeypatch.setattr(driveops, "bev_pool", watched)
    torch.set_float32_matmul_precision("high")
    try:
        rows = bench("bev_pool")
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert settings == {(False, "highest"), (True, "highest")}
    assert not torch.are_deterministic_algorithms_enabled()
    table = capsys.readouterr().out
    assert all(f"({row['deterministic_seconds'] / row['seconds']:.1f}x)" in table for row in rows)


@pytest.mark.usefixtures("brief_meter")
def test_a_peer_gets_its_own_layout_for_nothing_and_the_torch_peer_must_agree():
    strides, conversions = set(), []

    def peer(x):
        output = x * 2
        strides.add(x.stride())
        if output.requires_grad:
            output.register_hook(lambda upstream: strides.add(upstream.stride()))
        return output

    def transposed(x):
        conversions.append(x)
        return [x.T.contiguous().T]

    inputs = (torch.rand(2, 3, requires_grad=True),)
    workload = Workload("", inputs, lambda x: x * 2, peer, 6, libraries={"peer": {}})
    with pretend_gpu.in_place():
        workload = replace(workload.to(pretend_gpu.GPU), own_inputs={"peer": transposed})
        measure(workload, {"peer": peer}, GpuMeter(), CEILINGS, rounds=3)
        with pytest.raises(ValueError, match="torch and driveops disagree"):
            measure(workload, {"torch": torch.neg}, GpuMeter(), CEILINGS, rounds=1)
    assert (strides, len(conversions)) == ({(1, 2)}, 2)


@pytest.mark.parametrize(
    ("host", "gpu", "expected", "num_calls"),
    [(1, 0.125, 1 + 0.125 / 17, 18), (0.125, 1, 1 + 0.125 / 17, 18), (1, 50, 51, 1), (0.125, 0, 0.125, 101)],
    ids=["host is slower", "GPU is slower", "slow", "quick"],
)
def test_wall_time_is_that_of_the_slower_side(host, gpu, expected, num_calls, monkeypatch):
    """In milliseconds. The GPU starts with a backlog, which is not the call's."""
    clock = SimpleNamespace(host=0, gpu=500, calls=0)

    def call():
        clock.host, clock.calls = clock.host + host, clock.calls + 1
        clock.gpu = max(clock.gpu, clock.host) + gpu

    monkeypatch.setattr(GpuMeter, "device", torch.device("cpu"))
    monkeypatch.setattr(GpuMeter, "_BALLAST_BYTES", 64)
    monkeypatch.setattr(meters, "time", SimpleNamespace(perf_counter=lambda: clock.host / 1e3))
    with cuda_stand_ins.in_place():
        torch.cuda.synchronize.side_effect = lambda: setattr(clock, "host", max(clock.host, clock.gpu))
        assert GpuMeter().wall_turn(call) == pytest.approx([expected / 1e3])
    assert clock.calls == num_calls


@pytest.mark.mmcv
@pytest.mark.parametrize("operator", WITH_MMCV_ON_CUDA)
def test_mmcvs_cuda_wrappers_take_the_workload(operator, bench, monkeypatch):
    """Our kernels stand behind them here, so this shows arguments, layouts and conventions."""
    extension = importlib.import_module("mmcv._ext")
    for source in map(importlib.import_module, MMCV.extensions[0].sources):
        for name in set(source.__all__) & set(vars(extension)):
            monkeypatch.setattr(extension, name, getattr(source, name))
    for name, dtype in ("IntTensor", torch.int32), ("FloatTensor", torch.float32):
        monkeypatch.setattr(torch.cuda, name, partial(torch.empty, dtype=dtype, device="cuda"))
    for row in bench(operator):
        assert "mmcv" in row["peer_seconds"], row["peers_left_out"]
        assert "mmcv, any order" not in row["peers_left_out"]
