"""The C++ example, built outside the source tree against an installed prefix."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from driveops import reference
from driveops.cli.frames import street_scene

ROOT = Path(__file__).parents[2]
AARCH64 = ROOT / "tests/cpp/aarch64.cmake"


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pytest_generate_tests(metafunc):
    processors = ["native"] if metafunc.config.getoption("thin") else ["native", "aarch64"]
    metafunc.parametrize("installed", processors, indirect=True, scope="module")


@pytest.fixture(scope="module")
def installed(request, tmp_path_factory):
    """The prefix, and the command that runs the example."""
    crosses = request.param == "aarch64"
    target = ["--toolchain", AARCH64] if crosses else []
    quick = request.config.getoption("thin")
    build = ROOT / "build" / f"library-{'quick' if quick else request.param}"
    cuts = ["-DDRIVEOPS_ONE_ISA=ON", "-DCMAKE_CXX_FLAGS_RELEASE=-O0"] if quick else []
    run(
        "cmake",
        "-S",
        ROOT,
        "-B",
        build,
        "-G",
        "Ninja",
        "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON",
        *target,
        *cuts,
    )
    run("cmake", "--build", build)

    folder = tmp_path_factory.mktemp("a user's folder")
    run("cmake", "--install", build, "--prefix", folder / "first")
    prefix = (folder / "first").rename(folder / "moved prefix")
    source = shutil.copytree(ROOT / "examples/cpp", folder / "source")
    run("cmake", "-S", source, "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}", *target)
    run("cmake", "--build", folder / "build")
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"] if crosses else []
    return prefix, [*emulator, folder / "build/find_cars"]


def cars_by_the_reference(points):
    voxels, _, counts = reference.voxelize(points, (0.5, 0.5, 4), (-50, -50, -3, 50, 50, 1), 32)
    heights = voxels[..., 2].where(torch.arange(32) < counts[:, None], voxels[:, :1, 2])
    tall = heights.amax(dim=1) - heights.amin(dim=1) >= 0.5
    x, y = voxels[tall, 0, :2].T
    boxes = torch.stack([x, y, torch.full_like(x, 4.5), torch.full_like(x, 1.75), y.atan2(x)], dim=1)
    kept = reference.nms_rotated(boxes.double(), counts[tall].double(), 0.1)
    return f"{len(voxels)} pillars, {len(boxes)} proposals", boxes[kept, :2]


def test_the_example_keeps_the_cars_that_the_reference_does(installed, tmp_path):
    points = torch.nn.functional.pad(street_scene().points[:, :3], (0, 2)).float()
    points.numpy().tofile(tmp_path / "sweep.bin")
    summary, *cars = run(*installed[1], tmp_path / "sweep.bin", "5").splitlines()
    expected_summary, centres = cars_by_the_reference(points)
    assert summary == expected_summary
    assert 20 < len(centres) < int(summary.split()[2])
    printed = torch.tensor([[float(word) for word in car.split()[2:]] for car in cars])
    torch.testing.assert_close(printed, centres, rtol=1e-5, atol=1e-5)


def test_the_example_takes_an_empty_sweep_and_refuses_a_cut_one(installed, tmp_path):
    sweep = tmp_path / "sweep.bin"
    sweep.write_bytes(b"")
    assert run(*installed[1], sweep, "4") == "0 pillars, 0 proposals\n"
    sweep.write_bytes(bytes(17))
    done = subprocess.run([*installed[1], sweep, "4"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, f"{sweep} does not hold whole points of 4 columns\n")


def test_the_encoder_runs_its_frames_without_cuda(installed, tmp_path):
    *emulator, find_cars = installed[1]
    torch.rand(10, 4).numpy().tofile(tmp_path / "sweep.bin")
    frames = run(
        *emulator, find_cars.with_name("encode_frames"), "cpu", tmp_path / "sweep.bin", "4", "99", "11"
    )
    assert sorted(int(line.split()[0]) for line in frames.splitlines()) == list(range(11))


def test_a_project_that_asks_for_cuda_is_told_how_to_get_it(installed, tmp_path):
    command = [
        "cmake",
        "-S",
        ROOT / "tests/deploy/cuda",
        "-B",
        tmp_path,
        f"-DCMAKE_PREFIX_PATH={installed[0]}",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "must be built with -DDRIVEOPS_CUDA=ON" in " ".join(done.stderr.split())


def test_nothing_installed_needs_torch_python_or_the_source_tree(installed):
    prefix, command = installed
    for binary in command[-1], *prefix.glob("lib*/libdriveops_onnxruntime.so"):
        needed = re.findall(r"NEEDED.*\[(\w[\w+]*)", run("readelf", "--dynamic", binary))
        assert "libc" in needed
        assert set(needed) <= {"libc", "libm", "libstdc++", "libgcc_s", "libpthread", "libdl", "ld"}
    scripts = list(prefix.rglob("*.cmake"))
    assert scripts
    assert not any(str(ROOT) in script.read_text() for script in scripts)
