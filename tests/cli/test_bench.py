import json
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import cuda_stand_ins
import pytest
import torch
from torch._inductor.utils import run_and_get_code

import driveops
from driveops._native import cuda_architectures, select_isa
from driveops.cli.frames import street_rig
from driveops.cli.main import main
from driveops_testing.bench import command, timing
from driveops_testing.bench.floor import WITHOUT_FLOOR, Ceilings, min_bytes
from driveops_testing.bench.jobs import build_workload, variants_of
from driveops_testing.bench.measure import measure, on_one_thread
from driveops_testing.bench.meters import CpuMeter, GpuMeter
from driveops_testing.op_db import OP_DB, OPERATORS
from driveops_testing.opinfo import RigBenchmark, SweepBenchmark
from driveops_testing.workloads.variants import OF_MODELS, with_features_as
from driveops_testing.workloads.workload import Workload

CEILINGS = Ceilings(bytes_per_second=1e9, operations_per_second=1e10)
ON_SWEEPS = [name for name, op in OPERATORS.items() if isinstance(op.benchmark, SweepBenchmark)]
ON_RIGS = [name for name, op in OPERATORS.items() if isinstance(op.benchmark, RigBenchmark)]


def first_half():
    """Reads 2048 of its 4096 bytes."""
    return Workload(
        "", (torch.rand(1024, requires_grad=True),), lambda x: x[:512] * 2, lambda x: x[:512] * 2, 512
    )


def test_small_workloads_agree_with_their_peers_and_are_reported(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(CpuMeter, "_CALLS_PER_TURN", 2)
    path = tmp_path / "results.json"
    assert main(["bench", "--variant", "small", "--no-compile", "--rounds", "1", "--json", str(path)]) == 0
    report, table = json.loads(path.read_text()), capsys.readouterr().out
    assert report["format_version"] == 1
    assert report["installation"]["torch"] == torch.__version__
    rows = report["results"]
    passes = {(row["operator"], row["passes"]) for row in rows}
    assert {operator for operator, _ in passes} == set(OPERATORS) - {"anchor_response_flags"}
    differentiable = {op.name for op in OP_DB if op.variables}
    timed_forward_alone = {"box_iou_quadrilateral", "box_iou_rotated", "voxelize"}
    assert {operator for operator, kind in passes if kind == "both"} == differentiable - timed_forward_alone
    assert set(OPERATORS) == set(driveops.reference.__all__)
    for row, line in zip(rows, table.splitlines()[1:], strict=False):
        assert line.startswith(row["operator"])
        assert f"({row['peer_seconds']['torch'] / row['seconds']:.1f}x)" in line


@pytest.mark.parametrize(
    "libraries",
    [set(), pytest.param({"mmcv", "SciPy", "fpsample", "spconv"}, marks=pytest.mark.mmcv)],
    ids=["torch", "all"],
)
def test_point_workloads_agree_with_their_peers_on_a_frames_sweep(libraries, tmp_path, monkeypatch):
    torch.manual_seed(0)
    sweep = torch.randn(120, 3) * torch.logspace(-1.5, 1.5, 120)[:, None]  # crowded, and partly out of range
    monkeypatch.setattr(command, "read_rig", lambda folder: [])
    monkeypatch.setattr(command, "read_frame", lambda folder: SimpleNamespace(points=sweep))
    monkeypatch.setattr(command, "measure_ceilings", lambda meter: CEILINGS)
    monkeypatch.setattr(CpuMeter, "_CALLS_PER_TURN", 1)
    path = tmp_path / "results.json"
    options = ["--frame", "tiny", "--no-compile", "--rounds", "1", "--json", str(path)]
    assert main(["bench", *ON_SWEEPS, *options]) == 0
    rows = json.loads(path.read_text())["results"]
    forward = {(row["operator"], row["variant"]): row for row in rows if row["passes"] == "forward"}
    assert list(forward) == [
        (name, variant) for name in ON_SWEEPS for variant in OF_MODELS if variant in variants_of(name)
    ]
    assert {peer for row in rows for peer in row["peer_seconds"]} >= {"torch", *libraries}
    assert forward["knn", "model"]["floor_seconds"] == pytest.approx(120 * (12 + 16 * (8 + 4)) / 1e9)
    assert [forward[name, "model"]["has_floor"] for name in ("knn", "group_points")] == [False, True]
    assert set(WITHOUT_FLOOR) <= set(OPERATORS)
    read, written = 4 * 3 * 30 * 4, 4 * 3 * 8  # 3 of the 30 rows of 4 matrices
    from_distances = forward["furthest_point_sample_from_distances", "model"]
    assert from_distances["floor_seconds"] == pytest.approx((read + written) / 1e9)


@pytest.mark.parametrize("operator", ON_RIGS)
def test_a_workload_matches_its_peer(operator):
    workload = build_workload(operator, OPERATORS[operator].benchmark.variants[-1], street_rig(), None)
    if not workload.compiles:  # then it has no shapes without data
        ours, theirs = workload.ours(*workload.inputs), workload.composition(*workload.inputs)
        assert torch.dist(ours.double(), theirs.double()) <= workload.tolerance * ours.double().norm()
        return
    workload = workload.to(torch.device("meta"))
    ours, theirs = workload.ours(*workload.inputs), workload.composition(*workload.inputs)
    assert (ours.device, ours.shape) == (theirs.device, theirs.shape)


def test_wide_variants_change_what_they_name(monkeypatch):
    seen, group_points = set(), driveops.group_points

    def watched(features, indices):
        if features.shape[2] > 3:  # or it is choosing the queries
            seen.add(
                (*features.shape[::2], features.dtype, features.is_contiguous(), torch.get_num_threads())
            )
        return group_points(features, indices)

    monkeypatch.setattr(driveops, "group_points", watched)
    monkeypatch.setattr(command, "_sweep", lambda frame: torch.randn(200, 3))
    monkeypatch.setattr(command, "measure_ceilings", lambda meter: CEILINGS)
    monkeypatch.setattr(CpuMeter, "_CALLS_PER_TURN", 1)
    threads = torch.get_num_threads()
    assert main(["bench", "group_points", "--wide", "--no-compile", "--rounds", "1"]) == 0
    assert torch.get_num_threads() == threads
    usual = 2, 96, torch.float32, True, threads
    changes = (0, 2), (0, 1), (0, 8), (1, 93), (2, torch.bfloat16), (3, False), (4, 1)
    assert seen == {(*usual[:place], value, *usual[place + 1 :]) for place, value in changes}


@pytest.mark.parametrize(
    ("operator", "form"),
    [
        (operator, form)
        for operator in OPERATORS
        for form in ("bfloat16", "channels-first", "channels-last")
        if form in variants_of(operator)
    ],
)
def test_peers_take_each_form_of_features(operator, form, monkeypatch):
    monkeypatch.setattr(CpuMeter, "_CALLS_PER_TURN", 1)
    monkeypatch.setattr(CpuMeter, "scratch_bytes", lambda self, call: 0)
    workload = with_features_as(
        form, build_workload(operator, "small", street_rig(), lambda: torch.randn(99, 3))
    )
    assert workload.inputs[0].dtype == torch.bfloat16 or not workload.inputs[0].is_contiguous()
    rows = measure(workload, {"torch": workload.composition}, CpuMeter(), CEILINGS, rounds=1)
    assert [row.passes for row in rows] == ["forward", "both"]  # it raises if they disagree


def test_a_slow_contender_is_timed_by_its_second_call_alone(monkeypatch):
    now, durations = [0], {"slow": [9, 5], "compiling": [9, 1], "endless": [99], "torch.compile": [99, 1]}
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])

    def contender(name):
        now[0] += durations[name].pop(0)

    assert timing.warm_up({name: partial(contender, name) for name in durations})[1] == {
        "slow": 5,
        "endless": 99,
    }
    assert not any(durations.values())


def test_ours_is_timed_in_turns_however_slow_its_first_calls(monkeypatch):
    monkeypatch.setattr(timing, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(CpuMeter, "turn", lambda self, call: [123.0])
    workload = first_half()
    row, _ = measure(workload, {"torch": workload.composition}, CpuMeter(), CEILINGS, rounds=1)
    assert row.seconds == 123 != row.peer_seconds["torch"]


@pytest.mark.usefixtures("two_threads")
@pytest.mark.slow
def test_the_compiled_peer_has_one_thread_after_it_had_two():
    workload = Workload("", (torch.rand(2**20),), torch.sin, lambda x: x.sin(), 0)

    def source():
        peer = command._peers(workload, compiled=True)["torch.compile"]
        return "".join(run_and_get_code(peer, *workload.inputs)[1])

    assert "omp parallel" in source()
    with on_one_thread():
        assert "omp parallel" not in source()


@pytest.mark.slow
def test_without_a_compiler_the_other_peers_are_timed(monkeypatch, capsys):
    def missing(*arguments, **options):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", missing)
    monkeypatch.setattr(command, "measure_ceilings", lambda meter: CEILINGS)
    assert main(["bench", "bev_pool", "--variant", "small", "--rounds", "1"]) == 0
    printed = capsys.readouterr()
    assert "torch.compile is left out: " in printed.err
    assert "bev_pool" in printed.out


def test_the_floor_counts_only_lines_that_matter():
    workload = first_half()
    output = workload.ours(*workload.inputs)
    gradients = torch.autograd.grad(output.sum(), workload.inputs)
    assert min_bytes(workload, [output], gradients) == (4096, 4096 + 2048 + 4096)
    assert min_bytes(replace(workload, backward_reads_inputs=True), [output], gradients)[1] == 4096 + 8192
    assert CEILINGS.floor_seconds(4000, 1000) == pytest.approx(4e-6)
    assert CEILINGS.floor_seconds(4000, 100000) == pytest.approx(1e-5)


@pytest.mark.parametrize(
    "peer", [lambda x: x[:512] * 3, lambda x: x[:512] + x[:512].detach()], ids=["value", "gradient"]
)
def test_a_peer_that_does_another_job_is_refused(peer):
    with pytest.raises(ValueError, match="wrong and driveops disagree"):
        measure(first_half(), {"wrong": peer}, CpuMeter(), CEILINGS, rounds=1)


@pytest.mark.parametrize("last", [lambda x: x + 1, lambda x: x[None]], ids=["value", "shape"])
def test_a_peer_is_refused_for_its_last_result(last):
    workload = Workload("", (torch.rand(4),), lambda x: (x, x, x * 1), lambda x: (x, x, last(x)), 4)
    with pytest.raises(ValueError, match="wrong and driveops disagree"):
        measure(workload, {"wrong": workload.composition}, CpuMeter(), CEILINGS, rounds=1)


def test_a_turn_on_a_gpu_ends_early_if_the_host_is_slow(monkeypatch):
    monkeypatch.setattr(GpuMeter, "device", torch.device("cpu"))
    monkeypatch.setattr(GpuMeter, "_BALLAST_BYTES", 64)
    calls = []
    monkeypatch.setattr(timing.time, "perf_counter", lambda: len(calls) * 0.08)
    with cuda_stand_ins.in_place():
        assert GpuMeter().turn(lambda: calls.append(None)) == pytest.approx([0.08] * 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["conv"], f"OPERATOR must be one of {min(OPERATORS)}"),
        (["knn", "--variant", "bfloat16"], "--variant must be one that knn has"),
        (["assign_anchors", "--variant", "max"], "has (model, batch-8, small, one-thread), got max"),
        (["--rounds", "0"], "--rounds must be at least 1"),
        (["--json", "missing/results.json"], "--json must be a file in a folder that exists"),
        (["--frame", "missing"], "missing"),
    ],
)
def test_bad_options_get_one_line(arguments, message, capsys):
    assert main(["bench", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_info(capsys):
    assert main(["info"]) == 0
    facts = {line[:16].strip(): line[17:] for line in capsys.readouterr().out.splitlines()}
    assert facts["driveops"] == driveops.__version__
    assert facts["torch"] == torch.__version__
    assert facts["instruction set"].startswith(select_isa())
    assert facts["threads"] == str(torch.get_num_threads())
    assert facts["CUDA kernels"] == (" ".join(cuda_architectures()) or "none")
