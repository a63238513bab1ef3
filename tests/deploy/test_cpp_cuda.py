"""CudaContext and the encoder example, on the emulator or, with `--kernels cuda`, on a GPU.

The library is installed from a build folder of pip's, so no kernel is compiled again.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from backends import EMULATOR_BUILD

from driveops import reference

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("DRIVEOPS_BUILD", ROOT / "build/python"))
NUM_POINTS, CAPACITY = 24, 64


def run(*command, status=0, **environment):
    # The emulator's fibers have stacks of their own.
    environment |= {"ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0"}
    done = subprocess.run(
        list(map(str, command)), env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def built(prefix, folder, *options, targets):
    options = "-G", "Unix Makefiles", f"-DCMAKE_PREFIX_PATH={prefix}", *options
    run("cmake", "-S", ROOT / "tests/deploy/cuda", "-B", folder, *options)
    run("cmake", "--build", folder, "--parallel", 2, "--target", *targets)
    return folder


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--component", "library", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def emulated(prefix, device):
    if device.type == "cuda":
        pytest.skip("it is for the emulator")
    library = EMULATOR_BUILD / "libdriveops_cuda_emulated.so"
    return built(prefix, prefix.parent / "emulated", f"-DEMULATOR={library}", targets=["all"])


@pytest.fixture(scope="module")
def real(prefix, device):
    if device.type != "cuda" and not any(prefix.glob("lib*/libdriveops_cuda.so")):
        pytest.skip("the last build was without nvcc; `make dist QUICK=1` has it")
    toolkit = [f"-DCUDAToolkit_ROOT={os.environ['CUDA_HOME']}"] if "CUDA_HOME" in os.environ else []
    targets = ["bare", "encode_frames", *["cuda_context_test"] * (device.type == "cuda")]
    return built(prefix, prefix.parent / "real", *toolkit, targets=targets)


@pytest.fixture(scope="module")
def programs(request, device):
    return request.getfixturevalue("real" if device.type == "cuda" else "emulated")


def write_sweep(path, num_points, side):
    """In a box at the grid's top, so that some share a voxel, most have neighbours and some are outside."""
    points = torch.rand(num_points, 4, generator=torch.Generator().manual_seed(0))
    points = points * torch.tensor([side, side, 0.7, 1]) + torch.tensor([0, 0, 0.4, 0])
    path.write_bytes(points.numpy().tobytes())
    return points


@pytest.fixture
def sweep(tmp_path):
    write_sweep(tmp_path / "sweep.bin", NUM_POINTS, side=1)
    return tmp_path / "sweep.bin"


def counts_of(done):
    return json.loads(done.stderr)


def encoded_by_the_reference(points):
    def made_up(*sizes, mean=0, spread):
        squares = torch.arange(torch.Size(sizes).numel()).double().square()
        return (mean + spread * squares.sin()).view(sizes)

    def layer(features, rules, residual=0):
        sums = reference.sparse_conv(features, rules, made_up(16, 27, features.shape[1], spread=0.2))
        return (sums * made_up(16, mean=1, spread=0.5) + made_up(16, spread=0.5) + residual).relu()

    indices, coords, _ = reference.voxelize_dynamic(points, (0.25, 0.25, 0.25), (-50, -50, -3, 50, 50, 1))
    coords = torch.nn.functional.pad(coords, (4 - coords.shape[1], 0))
    rules = reference.submanifold_rules(coords, (16, 400, 400), 1, 3)
    skip = layer(reference.voxel_reduce(points.double(), indices, len(coords), mode="mean"), rules)
    _, strided = reference.strided_rules(coords, (16, 400, 400), 1, 3, 2, 1)
    features = layer(layer(layer(skip, rules), rules, skip), strided)
    return [len(points), len(features), *features.sum(dim=0).tolist()]


def assert_encoded(done, points, num_frames):
    sizes = [len(points) - frame * 997 % (len(points) + 1) for frame in range(num_frames)]
    by_size = {size: encoded_by_the_reference(points[:size]) for size in set(sizes)}
    printed = [[float(word) for word in re.findall(r"\d\S*", line)] for line in done.stdout.splitlines()]
    printed, expected = torch.tensor(printed), torch.tensor([by_size[size] for size in sizes]).float()
    assert torch.equal(printed[:, :2], expected[:, :2])
    torch.testing.assert_close(printed, expected, rtol=1e-4, atol=1e-4)


def test_the_context_passes_its_tests(programs, device):
    done = run(programs / "cuda_context_test")
    if device.type != "cuda":
        counts = counts_of(done)
        assert counts["cudaMalloc"] == counts["cudaFree"] > 0 == counts["astray"]


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_frames_after_the_first_allocate_nothing(emulated, tmp_path, place):
    num_frames = 1000
    points = write_sweep(tmp_path / "sweep.bin", NUM_POINTS, side=1)
    command = emulated / "encode_frames", place, tmp_path / "sweep.bin", 4, CAPACITY
    first, done = counts_of(run(*command, 1)), run(*command, num_frames)
    assert_encoded(done, points, num_frames)
    whole = counts_of(done)
    assert (whole["malloc"], whole["cudaMalloc"]) == (first["malloc"], first["cudaMalloc"])
    if place == "cuda":
        assert whole["kernels"] > 10 * num_frames
        assert whole["astray"] == 0
        assert whole["waits"] - first["waits"] == num_frames - 1  # the example's own, for its results


@pytest.mark.parametrize(("place", "allocator"), [("cpu", "malloc"), ("cuda", "cudaMalloc")])
def test_frames_without_the_buffers_are_seen_to_allocate(emulated, sweep, place, allocator):
    one, two = (counts_of(run(emulated / "unplanned", place, sweep, 4, CAPACITY, count)) for count in (1, 2))
    assert two[allocator] > one[allocator] + 10


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_larger_frames_give_the_values_of_the_reference(programs, tmp_path, device, place):
    num_points, side, capacity = (30_000, 40, 20_000) if device.type == "cuda" else (1500, 6, 500)
    points = write_sweep(tmp_path / "sweep.bin", num_points, side)
    assert_encoded(run(programs / "encode_frames", place, tmp_path / "sweep.bin", 4, capacity, 3), points, 3)


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_a_capacity_that_is_one_too_small_says_so(programs, sweep, place):
    def encode(capacity, status=0):
        return run(programs / "encode_frames", place, sweep, 4, capacity, 1, status=status)

    fitting = encode(CAPACITY).stdout
    num_sites = int(fitting.split()[2])
    assert encode(num_sites).stdout.split()[2] == str(num_sites)
    refused = encode(num_sites - 1, status=1)
    assert refused.stdout == ""
    assert re.search("capacity (is too small|must be at least)", refused.stderr)


def test_the_linker_says_which_target_is_missing(emulated):
    done = run("cmake", "--build", emulated, "--target", "unlinked", status=2)
    assert "link_the_cmake_target_driveops_cuda" in done.stderr


def test_the_real_library_needs_only_a_driver_and_says_so(real, prefix):
    [library] = prefix.glob("lib*/libdriveops_cuda.so")
    needed = re.findall(r"NEEDED.*\[(\w[\w+]*)", run("readelf", "--dynamic", library).stdout)
    assert set(needed) <= {"libc", "libm", "libstdc++", "libgcc_s", "libpthread", "libdl", "librt", "ld"}
    done = run(real / "bare", status=1, CUDA_VISIBLE_DEVICES="")
    assert re.search(
        "^driveops: CUDA error: .*(install an NVIDIA driver|no CUDA-capable device)", done.stderr
    )
