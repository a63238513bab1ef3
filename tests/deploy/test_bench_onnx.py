"""tools/bench_onnx.py, on the operators whose workloads differ from the others'."""

import runpy
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch

import driveops
from driveops_testing.bench.meters import CpuMeter

TOOL = Path(__file__).parents[2] / "tools/bench_onnx.py"


def test_a_search_gets_fewer_points_and_voxels_their_own_variant(monkeypatch, capsys):
    frame = SimpleNamespace(points=torch.randn(16 * 40, 3))
    monkeypatch.setattr("driveops.cli.frames.street_scene", lambda: frame)
    monkeypatch.setattr(CpuMeter, "_CALLS_PER_TURN", 1)
    monkeypatch.setattr("sys.argv", [str(TOOL), "knn", "voxel_coords"])
    with mock.patch.object(driveops, "knn", wraps=driveops.knn) as knn:
        runpy.run_path(str(TOOL))["main"]()
    assert len(knn.call_args.args[0]) == 40
    assert [row.split()[1] for row in capsys.readouterr().out.splitlines()[2:]] == ["`knn`", "`voxel_coords`"]
