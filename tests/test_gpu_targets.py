"""The verdicts that `make gpu-check` prints."""

import json
import runpy
from pathlib import Path

import pytest

import driveops

ROOT = Path(__file__).parents[1]
TARGETS = runpy.run_path(str(ROOT / "tools/gpu_check/targets.py"))

MET = {
    "operator": "bev_pool",
    "variant": "model",
    "passes": "forward",
    "seconds": 0.3e-3,
    "wall_seconds": 0.4e-3,
    "deterministic_seconds": 0.59e-3,
    "floor_seconds": 0.1e-3,
    "peer_seconds": {"torch": 0.1e-3, "torch.compile": 0.1e-3},
    "peer_wall_seconds": {"torch": 1.21e-3, "torch.compile": 0.41e-3},
}


@pytest.mark.parametrize(
    ("change", "missed"),
    [
        ({}, []),
        ({"seconds": 0.36e-3}, ["0.35 ms"]),
        ({"seconds": 0.36e-3, "variant": "channels-last"}, []),
        ({"seconds": 0.36e-3, "passes": "both"}, []),
        ({"deterministic_seconds": 0.61e-3}, ["deterministic"]),
        ({"wall_seconds": 0.42e-3}, ["3x torch", "ahead of torch.compile"]),
        ({"peer_wall_seconds": {"torch": 9e-3, "mmcv": 1.19e-3}}, ["3x mmcv"]),
        ({"operator": "knn", "peer_wall_seconds": {"torch": 9e-3, "mmcv": 0.61e-3}}, []),
        ({"operator": "knn", "peer_wall_seconds": {"torch": 9e-3, "mmcv": 0.59e-3}}, ["1.5x mmcv"]),
        ({"operator": "group_points"}, ["2x the floor"]),
        ({"operator": "group_points", "floor_seconds": 0.16e-3}, []),
    ],
)
def test_missed_targets(change, missed):
    assert TARGETS["missed_targets"](MET | change) == missed


def test_targets_name_real_operators():
    lists = (TARGETS[name] for name in ("CORE_OPERATORS", "MAX_MILLISECONDS", "STREAMING_OPERATORS"))
    assert set().union(*lists) <= set(driveops.reference.__all__)


def test_the_table_takes_rows_with_and_without_wall_times():
    report = json.loads((ROOT / "docs/benchmark.json").read_text(encoding="utf-8"))
    report["results"].append(MET | {"peers_left_out": {"mmcv": "no kernels"}})
    _, _, *rows, left_out = TARGETS["target_lines"](report)
    assert len(rows) == len(report["results"])
    assert " ".join(rows[-1].split()) == "bev_pool model forward 0.300 0.100 2.0x 0.400 1.0x 3.0x torch met"
    assert left_out == "Left out: mmcv (no kernels)"
