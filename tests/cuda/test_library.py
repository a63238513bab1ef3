"""A CUDA tensor on an installation that cannot serve it, and the choice of GPUs to build for."""

import ctypes
import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from systems import linux_only

from driveops import _native
from driveops.compat._gpus import serves

pytestmark = [pytest.mark.cpu, linux_only("the others have no CUDA kernels")]

ROOT = Path(__file__).parents[2]

# A tensor that says it is on a GPU. A copy of it to the CPU would fail in another way.
CALL = """
import torch
torch.ops.load_library({library!r})
torch.library.define("driveops::anchor_response_flags", "(Tensor b, int[] f, int[] s, int n) -> Tensor")
boxes = torch.zeros(1, 4)
place = dict(data_ptr=boxes.data_ptr(), device=torch.device("cuda", 0), nbytes=boxes.nbytes)
storage = torch._C._construct_storage_from_data_pointer(*place.values())
layout = dict(dtype=boxes.dtype, size=boxes.shape, stride=boxes.stride(), storage_offset=0)
boxes = torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(place | layout, storage)
torch.ops.driveops.anchor_response_flags(boxes, [1, 1], [1, 1], 1)
"""


@pytest.mark.parametrize(
    ("content", "problem"),
    [(None, "was built without CUDA kernels"), (b"damaged", "CUDA kernels do not load")],
)
@pytest.mark.slow
def test_a_cuda_tensor_without_a_usable_library(tmp_path, content, problem):
    library = shutil.copy(_native.find_library("torch"), tmp_path)
    if content:
        (tmp_path / "libdriveops_cuda.so").write_bytes(content)
    run = subprocess.run(
        [sys.executable, "-c", CALL.format(library=library)], capture_output=True, text=True, check=False
    )
    assert problem in run.stderr
    assert "Reinstall driveops from source with nvcc 12 or 13" in run.stderr


def test_the_first_thing_in_the_way_is_named():
    """With a CUDA build of torch, this shows that the binding finds its function for the current stream."""
    problem = _native.cuda_problem()
    if torch.version.cuda is None:
        assert "not a build for NVIDIA's CUDA" in problem
    elif not _native.cuda_architectures():
        assert "built without CUDA kernels" in problem
    elif torch.cuda.is_available():
        assert problem == ""
    else:
        assert "install an NVIDIA driver" in problem or "no CUDA-capable device" in problem


def release_gpus(machine):
    return re.search(f"RELEASE_GPUS_{machine} := (.*)", (ROOT / "Makefile").read_text())[1]


def architectures(listed):
    for gpu, ptx in re.findall(r"(\d+)(\+PTX)?", listed.replace(".", "")):
        yield from [f"sm_{gpu}", *[f"compute_{gpu}"] * bool(ptx)]


@pytest.mark.parametrize(
    ("machine", "gpus", "by_ptx"),
    [
        ("x86_64", [70, 75, 80, 86, 89, 90, 100, 103, 120], [130]),
        ("aarch64", [75, 80, 87, 90, 100, 103, 121], [110, 130]),
    ],
)
def test_a_release_serves_the_gpus_of_its_processor(machine, gpus, by_ptx):
    """A driver older than nvcc cannot read its PTX, so a GPU that such a driver knows needs compiled code."""
    listed = release_gpus(machine)
    lists = re.findall(r'TORCH_CUDA_ARCH_LIST = "(.*?)"', (ROOT / "pyproject.toml").read_text())
    assert lists[machine == "aarch64"] == listed
    built = list(architectures(listed))
    compiled = [name for name in built if name.startswith("sm_")]
    assert [gpu for gpu in gpus + by_ptx if not serves(compiled, gpu)] == by_ptx
    assert all(serves(built, gpu) for gpu in by_ptx)
    assert serves(built, 87) == serves(built, 110) == (machine == "aarch64")
    assert not serves(built, 61)


def test_both_ways_to_a_release_take_the_same_cuda():
    version = re.search("RELEASE_CUDA := (.*)", (ROOT / "Makefile").read_text())[1]
    assert f'CUDA_HOME = "/usr/local/cuda-{version}"' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.release
def test_the_release_wheel_has_the_notices_of_what_it_holds():
    wheel = importlib.metadata.distribution("driveops")
    assert "BSD-3-Clause" in wheel.metadata["License-Expression"]
    texts = "".join(wheel.read_text(f"licenses/{name}") for name in wheel.metadata.get_all("License-File"))
    for words in "Duane Merrill", "libcudart_static.a", "LLVM Exceptions", "Microsoft", "Facebook":
        assert words in texts


@pytest.mark.release
def test_the_release_wheel_has_every_launcher_for_every_gpu():
    listed = os.environ.get("RELEASE_GPUS") or release_gpus(platform.machine())
    assert _native.cuda_architectures() == list(architectures(listed))
    assert torch.version.cuda is not None  # or the test above would not reach the stream function
    library = ctypes.CDLL(_native.find_library("cuda"))
    headers = "".join(path.read_text() for path in (ROOT / "cpp/driveops").rglob("kernels.h"))
    launchers = re.findall(r"DRIVEOPS_CUDA_LAUNCHER void (\w+)", headers)
    assert launchers
    assert [name for name in launchers if not hasattr(library, name)] == []


def configure(tmp_path, gpus=None, **environment):
    """What cmake/find_cuda.cmake says, with an nvcc and an nvidia-smi that only answer its questions."""
    programs = {
        "nvcc": 'echo "release $RELEASE.0,"; [ "$1" = --version ] || echo sm_60 sm_75 sm_80 sm_86 sm_90 $MORE'
    }
    programs["nvidia-smi"] = f"printf '{gpus}'" if gpus else "echo 'NVIDIA-SMI 5.5 has failed'; exit 9"
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    script = tmp_path / "script.cmake"
    script.write_text(f'cmake_minimum_required(VERSION 3.26)\ninclude("{ROOT}/cmake/find_cuda.cmake")')
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "RELEASE": "12"} | environment
    command = [
        shutil.which("cmake"),
        f"-DDRIVEOPS_CUDA={environment.get('DRIVEOPS_CUDA', 'AUTO')}",
        "-P",
        script,
    ]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return run.returncode, " ".join((run.stderr + run.stdout).split())


@pytest.mark.parametrize(
    ("gpus", "listed", "expected"),
    [
        (r"9.0\n8.6\n9.0\n", "", "CUDA kernels for 90-real;86-real"),
        (r"9.0\n", "7.5;8.0 8.6+PTX", "CUDA kernels for 75-real;80-real;86-real;86-virtual"),
        (None, "Ampere,9.0a", "CUDA kernels for 80-real;86-real;86-virtual;90-real"),
        (None, "6.0 7.0 8.0", "CUDA kernels for 80-real"),
        (r"8.9\n", "", "CUDA kernels for 86-real;86-virtual"),
        (None, "8.7", "CUDA kernels for 86-real;86-virtual"),
        (r"12.0\n", "", "CUDA kernels for 90-virtual"),
        (None, "", "no CUDA kernels, because there is no GPU, and TORCH_CUDA_ARCH_LIST names none"),
        (None, "sm_80", "builds for none of the GPUs asked for"),
    ],
)
def test_the_gpus_to_build_for(tmp_path, gpus, listed, expected):
    status, said = configure(tmp_path, gpus, TORCH_CUDA_ARCH_LIST=listed)
    assert status == 0
    assert said.endswith(expected)


@pytest.mark.parametrize(("gpu", "expected"), [("10.3", "100-real;100-virtual"), ("11.0", "100-virtual")])
def test_a_gpu_between_those_that_nvcc_lists(tmp_path, gpu, expected):
    status, said = configure(tmp_path, gpu, MORE="sm_100 sm_101 sm_120")  # as nvcc 12.8
    assert (status, said.rpartition(" ")[2]) == (0, expected)


def test_an_old_nvcc_stops_only_a_build_that_asks_for_cuda(tmp_path):
    for setting, fails in ("AUTO", False), ("ON", True):
        status, said = configure(tmp_path, r"9.0\n", RELEASE="11", DRIVEOPS_CUDA=setting)
        assert bool(status) == fails
        assert "no nvcc 12 or later" in said
    assert configure(tmp_path, r"9.0\n", DRIVEOPS_CUDA="OFF") == (0, "")
