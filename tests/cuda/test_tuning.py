"""Every value in the table of settings is right, and `make gpu-tune` notices one that is not."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from backends import emulator
from counting import counted_work
from systems import linux_only

from driveops_testing.bench.jobs import variants_of
from driveops_testing.check.compare import errors
from driveops_testing.operators import sparse_conv

ROOT = Path(__file__).parents[2]
TOOL = ROOT / "tools/gpu_tune"
NAMES = re.findall(r'(?m)^    \{"(\w+)"', (ROOT / "cpp/driveops/core/cuda/tuning.cuh").read_text())

pytestmark = linux_only("the others have no CUDA kernels")


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(TOOL)
    return __import__("sweep")


@pytest.fixture
def settings(tool):
    return {setting.name: setting for setting in tool.read_settings(emulator())}


@pytest.mark.cpu
def test_every_setting_is_read_by_a_launcher():
    sources = "".join(path.read_text() for path in (ROOT / "cpp/driveops").rglob("*.cu*"))
    assert sorted(NAMES) == sorted(set(re.findall(r'tuned\("(\w+)"\)', sources)))


@pytest.mark.emulator
@pytest.mark.parametrize("name", NAMES)
def test_each_alternative_passes_the_check(settings, name):
    setting, jobs = settings[name], __import__("jobs")
    parts = [jobs.parts_of(job) for job in setting.jobs]
    assert all(variant in variants_of(operator) and mode in jobs.MODES for operator, variant, mode in parts)
    assert setting.alternatives
    for value in setting.alternatives:
        with setting.at(value):
            assert max(errors(parts[0][0], torch.device("cpu"))) <= 1, value


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("name", "values"), [("search_inserted_results", (32, 256)), ("bvh_unordered_points", (32, 4096))]
)
def test_knn_is_right_with_the_settings_that_only_radius_pairs_times(settings, name, values):
    for value in values:
        with settings[name].at(value):
            assert max(errors("knn", torch.device("cpu"))) <= 1, value


@pytest.mark.emulator
def test_a_setting_reaches_its_launcher(settings):
    arguments = sparse_conv.OP.arguments(channels=8, output_channels=8)
    arguments["rules"] = arguments["rules"].int()
    for packs in 0, 1:
        with settings["sparse_conv_packs_weight"].at(packs), counted_work() as work:
            sparse_conv.OP(**arguments)
        assert work["kernels"] == 1 + packs


@pytest.mark.emulator
def test_a_sweep_times_each_value_and_gives_a_verdict(tmp_path):
    command = [sys.executable, TOOL / "sweep.py", "aggregation_team", "--output", tmp_path, "--seconds=600"]
    subprocess.run([*command, "--rehearse"], check=True)
    trials = json.loads((tmp_path / "trials.json").read_text())
    assert [trial["value"] for trial in trials] == [0, 16, 32, 0]
    assert all("deformable_aggregation" in trial["timing"]["kernel_seconds"] for trial in trials)
    assert re.search(r"aggregation_team_packs +(keep|CHANGE) 64", (tmp_path / "summary.txt").read_text())


@pytest.mark.emulator
@pytest.mark.usefixtures("tool")
def test_a_sweep_goes_on_after_a_value_ends_its_process(tmp_path):
    crashing = (
        f"import os, sys; sys.path.append({str(TOOL)!r}); import settings, sweep; at = settings.Setting.at;"
        "settings.Setting.at = lambda self, value: os._exit(9) if value == 16 else at(self, value);"
        "sys.exit(sweep.main())"
    )
    command = [sys.executable, "-c", crashing, "aggregation_team", "--rehearse"]
    assert __import__("restarts").sweep_to_the_end(command, tmp_path, time.monotonic() + 600, os.environ) == 3
    trials = json.loads((tmp_path / "trials.json").read_text())
    assert [trial["value"] for trial in trials if trial["timing"]] == [0, 32, 0]
    assert re.findall("WRONG: (.*)", (tmp_path / "summary.txt").read_text()) == [
        "deformable_aggregation with aggregation_team_packs = 16: it raised, crashed or hung"
    ]


@pytest.mark.cpu
@pytest.mark.usefixtures("tool")
def test_a_sweep_that_cannot_start_is_not_restarted(tmp_path):
    command = [sys.executable, "-c", "raise SystemExit(7)"]
    assert __import__("restarts").sweep_to_the_end(command, tmp_path, time.monotonic() + 60, os.environ) == 7


@pytest.mark.cpu
def test_a_job_whose_defaults_end_the_process_is_given_up(tool):
    width = tool.Setting(None, 0, "width", 4, (8,), ("a", "b"))
    trials = [tool.Trial("a", "", 0, "crashed", None), tool.Trial("b", "", 0, "", tool.Timing(1, {}))]
    assert tool.steps_after(trials, [width]) == [("b", width, 8), ("b", None, 0)]
    assert "WRONG: a with the defaults: crashed" in tool.summary_lines([width], trials)


@pytest.mark.cpu
def test_a_job_notices_wrong_values(tool):
    job = tool.Job("bev_pool", torch.device("cpu"))
    assert job.problem() == ""
    job._expected[0] *= 1.01
    assert "result 0 differs from the CPU's" in job.problem()


@pytest.mark.cpu
def test_the_fastest_right_value_wins(tool):
    def trial(job, value, seconds, problem=""):
        return tool.Trial(job, "width" * bool(value), value, problem, tool.Timing(seconds, {"gemm": seconds}))

    def verdict(*trials):
        setting = tool.Setting(None, 0, "width", 4, (8, 16), ("a", "b"))
        lines = list(tool.summary_lines([setting], [trial("a", 0, 2), trial("b", 0, 8), *trials]))
        return " ".join(" ".join(lines[lines.index("") :]).split())

    even = trial("a", 8, 1), trial("b", 8, 16)
    assert verdict(*even, trial("a", 16, 1), trial("b", 16, 1)) == "width CHANGE 4 to 16 8: 1.00x, 16: 4.00x"
    assert verdict(*even, trial("a", 16, 4), trial("b", 16, 16)) == "width keep 4 8: 1.00x, 16: 0.50x"
    assert verdict(*even, trial("a", 16, 1), trial("b", 16, 1, "off")) == (
        "width UNDECIDED 8: 1.00x WRONG: b with width = 16: off"
    )


@pytest.mark.cpu
@pytest.mark.usefixtures("tool")
def test_a_kernels_name_is_cut_to_its_own_part():
    name = "void driveops::gpu::(anonymous namespace)::sum<driveops::gpu::Math<float, true> >(driveops::Dims)"
    assert __import__("jobs").short_name(name) == "sum"
