"""The course of `make gpu-check`, with its commands recorded and not run."""

import json
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from systems import linux_only

FOLDER = Path(__file__).parents[1] / "tools/gpu_check"

pytestmark = linux_only("the others have no CUDA kernels")


@pytest.fixture
def check(tmp_path, monkeypatch):
    """`act` gets each command's words and its limit, and gives its status, its output and its seconds."""
    monkeypatch.syspath_prepend(FOLDER)
    main = runpy.run_path(str(FOLDER / "__main__.py"))["main"]
    modules = {name: sys.modules.pop(name) for name in ("benchmark", "runner", "stages", "targets")}
    now = [0]
    monkeypatch.setattr(modules["runner"], "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(modules["benchmark"], "_REPORT", tmp_path / "bench.json")
    monkeypatch.setattr(modules["stages"].shutil, "which", lambda name, path: name)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: {0}, raising=False)

    def run(*arguments, act=lambda words, limit: (0, "  ok\n", 0)):
        commands = []

        def record(command, **settings):
            commands.append(" ".join(command[4:]).replace(sys.executable, "python"))
            status, output, seconds = act(command[4:], int(command[3]))
            now[0] += seconds
            return SimpleNamespace(returncode=status, stdout=output)

        monkeypatch.setattr(subprocess, "run", record)
        status = main([*arguments, "--output", str(tmp_path)])
        return SimpleNamespace(status=status, commands=commands, seconds=now[0])

    return run


def test_it_ends_with_the_demo_on_the_frame_and_with_training(check, tmp_path, monkeypatch):
    (tmp_path / "frame.json").touch()
    monkeypatch.chdir(tmp_path)  # the commands run elsewhere
    run = check("--frame", ".")
    assert run.status == 0
    *_, bench, demo, training = run.commands
    assert f"--frame {tmp_path} " in bench
    assert demo == f"python -m driveops demo --device cuda --frame {tmp_path} --output {tmp_path}/demo.png"
    assert training.endswith("tests/cuda/test_training.py --kernels cuda")


def test_a_rehearsal_uses_hollow_gpus_and_ends_with_the_tuner(check):
    demo, training, tuner = check("--rehearse").commands[-3:]
    assert "--hollow-gpus python tools/gpu_check/on_emulator.py demo --device cuda --output" in demo
    assert training.startswith("tools/with_sanitizers.sh --hollow-gpus python")
    assert training.endswith("test_training.py --kernels rehearsal")
    assert tuner == "tools/with_sanitizers.sh python tools/gpu_tune --rehearse"


@pytest.mark.parametrize("failing", ["demo", "tests/cuda/test_training.py", "tools/gpu_tune"])
def test_a_closing_stage_must_pass(check, failing):
    parts = "--rehearse", "--only", "demo", "training", "tuner"
    assert check(*parts).status == 0
    assert check(*parts, act=lambda words, limit: (int(failing in words), "", 0)).status == 1


@pytest.mark.parametrize(("options", "ending"), [([], " --kernels cuda"), (["--rehearse"], "")])
def test_the_cpp_programs_must_pass(check, options, ending):
    [command] = check("--only", "cpp", *options).commands
    assert command.endswith(f" tests/deploy/test_cpp_cuda.py{ending}")
    assert command in check(*options).commands
    assert check("--only", "cpp", *options, act=lambda words, limit: (1, "", 0)).status == 1


def test_only_some_parts_and_operators(check, tmp_path):
    values, *sanitizers = check("--only", "values", "sanitizers", "--operators", "knn").commands
    assert "test_values.py -k knn " in values
    assert [command.endswith("check --device cuda knn") for command in sanitizers] == [True] * 3
    assert "Only a part" in (tmp_path / "summary.txt").read_text()


def test_stages_that_hang_leave_the_closing_ones_their_time(check):
    limits = {}

    def hang(words, limit):
        limits[next((word for word in words if word in ("pip", "bench", "demo")), words[-3])] = limit
        return (0, "", 100) if "pip" in words else (124, "", limit + 5)  # it takes five to be killed

    run = check(act=hang)
    assert (run.status, run.seconds <= 480) == (1, True)
    assert min(limits["bench"] - 50, limits["demo"], limits["tests/cuda/test_training.py"]) >= 20


def test_a_benchmark_that_dies_goes_on_with_the_next_operator(check, tmp_path):
    committed = json.loads((FOLDER.parents[1] / "docs/benchmark.json").read_text())

    def bench(words, limit):
        done, output = [], ""
        for name in (word for word in words if word in ("ball_query", "bev_pool", "knn")):
            output += f"{name}, model: sizes\n"
            if name == "ball_query":
                return 139, output, 0
            done += [row for row in committed["results"] if row["operator"] == name]
            Path(words[words.index("--json") + 1]).write_text(json.dumps(committed | {"results": done}))
        return 0, output, 0

    assert check("--only", "bench", "--operators", "ball_query", "bev_pool", "knn", act=bench).status == 1
    rows = json.loads((tmp_path / "results.json").read_text())["results"]
    assert list(dict.fromkeys(row["operator"] for row in rows)) == ["bev_pool", "knn"]
    assert "bench, at ball_query" in (tmp_path / "summary.txt").read_text()


@pytest.mark.parametrize("arguments", [["--frame", "missing"], ["--only", "tuner"]])
def test_bad_options_are_refused_before_the_build(check, arguments):
    with pytest.raises(SystemExit, match="2"):
        check(*arguments)
