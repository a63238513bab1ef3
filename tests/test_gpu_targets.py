"""The verdicts that `make gpu-check` prints."""

import runpy
from pathlib import Path

import pytest

missed_targets = runpy.run_path(str(Path(__file__).parents[1] / "tools/gpu_check/targets.py"))[
    "missed_targets"
]

MET = {
    "operator": "bev_pool",
    "variant": "model",
    "passes": "forward",
    "seconds": 0.3e-3,
    "deterministic_seconds": 0.59e-3,
    "floor_seconds": 0.1e-3,
    "peer_seconds": {"torch": 1.2e-3, "torch.compile": 0.5e-3},
}


@pytest.mark.parametrize(
    ("change", "missed"),
    [
        ({}, []),
        ({"seconds": 0.36e-3}, ["0.35 ms"]),
        ({"seconds": 0.36e-3, "variant": "channels-last"}, []),
        ({"deterministic_seconds": 0.61e-3}, ["deterministic"]),
        (
            {"peer_seconds": {"torch": 0.8e-3, "torch.compile": 0.2e-3}},
            ["ahead of torch.compile", "3x torch"],
        ),
        ({"operator": "anchor_response_flags"}, ["2x the floor"]),
    ],
)
def test_missed_targets(change, missed):
    assert missed_targets(MET | change) == missed
