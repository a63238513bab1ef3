"""The emulator takes the suite's calls, and fails a kernel that is wrong."""

import faulthandler
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from backends import EMULATOR_BUILD, emulate, emulator, observed_launches
from ops import every_operator

from driveops_testing.arguments import with_gradients
from driveops_testing.check.compare import errors
from driveops_testing.op_db import OPERATORS

pytestmark = pytest.mark.emulator


def run_planted(fault, order):
    command = [EMULATOR_BUILD / "planted_faults", fault, order]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@every_operator
def test_each_pass_launches_kernels(op):
    with observed_launches() as forward:
        output = op(**with_gradients(op.arguments(), op.variables))
    with observed_launches() as backward:
        if op.variables:
            output.sum().backward()
    assert forward
    assert bool(backward) == bool(op.variables)


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
def test_the_kernel_without_a_fault_passes(order):
    assert run_planted("none", order).returncode == 0


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("missing_barrier", "wrong result"),
        ("uninitialised_shared", "wrong result"),
        ("return_before_barrier", "not all threads of a block reach a barrier"),
        ("barriers_in_two_branches", "not all threads of a block reach a barrier"),
        ("shuffle_in_a_branch", "not all lanes of a warp reach a shuffle"),
        ("read_past_end", "heap-buffer-overflow"),
        ("write_past_shared", "heap-buffer-overflow"),
        ("misaligned_pack", "misaligned address"),
        ("nan_as_index", "outside the range of representable values"),
        ("too_much_shared", "more than 48 KB of shared memory"),
        ("too_many_threads", "CUDA error: invalid configuration"),
    ],
)
def test_a_planted_fault_is_reported(fault, report):
    run = run_planted(fault, "rising")
    assert run.returncode != 0
    assert report in run.stderr


def test_one_order_alone_would_miss_a_barrier():
    assert run_planted("missing_barrier", "falling").returncode == 0


def barriers():
    sources = Path(__file__).parents[2] / "cpp/driveops"
    return [
        (str(path.relative_to(sources)), number)
        for path in sorted(sources.rglob("*.cu*"))
        for number, line in enumerate(path.read_text().splitlines(), start=1)
        if "__syncthreads()" in line and path.name != "multiply_matrices.cu"  # which only C++ programs reach
    ]


def check_fails_without(file, line):
    """In a child, which a sanitizer may stop."""

    def check():
        faulthandler.disable()
        emulator().emulator_drop_barrier(file.encode(), line)
        for operator in sorted(OPERATORS, key=lambda name: Path(file).parent.name not in name):
            for order in "rising", "falling":
                emulate(order)
                if max(errors(operator, torch.device("cpu"))) > 1:
                    os._exit(1)
        os._exit(0)

    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join()
    return child.exitcode != 0


def test_check_passes_with_every_barrier_in_place():
    assert not check_fails_without("", 0)


@pytest.mark.parametrize(("file", "line"), barriers())
def test_check_fails_without_any_one_barrier_of_the_real_kernels(file, line):
    """So its cases also lead compute-sanitizer to every barrier."""
    assert check_fails_without(file, line)


def test_the_sanitizer_guards_the_tensors_of_torch():
    """A kernel is handed a tensor whose memory is one row short."""
    code = (
        "import backends, driveops, torch; backends.emulate('rising'); feats = torch.ones(5, 3);"
        "feats.untyped_storage().resize_(48); driveops.bev_pool(feats, torch.zeros(5, 4).int(), (1, 1, 1, 1))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False
    )
    assert "heap-buffer-overflow" in run.stderr


def test_fresh_tensors_are_poisoned():
    """So an element that no kernel writes cannot pass for a zero."""
    assert torch.empty(10**6).isnan().all()
