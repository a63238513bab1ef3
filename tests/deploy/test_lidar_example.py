"""The trained detector as one ONNX file, run from Python without torch and from C++."""

import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import onnxruntime
import pytest
import torch
from torch.nn import functional as F
from without_torch import python_without_torch, run_without_torch

import driveops

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
LIDAR = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "lidar_detector.py")))


@pytest.fixture(scope="module")
def deployed(pytestconfig, tmp_path_factory):
    """A short training stands in under --thin, and finds fewer objects."""
    num_steps, min_recall = (400, 0.5) if pytestconfig.getoption("thin") else (1500, 0.9)
    folder, frame = tmp_path_factory.mktemp("detector"), LIDAR.street_scene()
    model = LIDAR.train(frame, num_steps)
    torch.save(model.state_dict(), folder / "weights.pt")
    with mock.patch.multiple(sys, argv=["", f"--out={folder}"], path=[str(EXAMPLES), *sys.path]):
        runpy.run_path(str(EXAMPLES / "deploy_detector.py"), run_name="__main__")
    assert {path.name for path in folder.iterdir()} == {"weights.pt", "detector.onnx", "sweep.bin"}
    return SimpleNamespace(model=model, frame=frame, graph=folder / "detector.onnx", min_recall=min_recall)


def test_it_gives_torchs_boxes_on_other_clouds_and_finds_the_objects(deployed):
    generator = torch.Generator().manual_seed(7)
    poses = [LIDAR.random_pose(deployed.frame, generator) for _ in range(8)]
    clouds = [points[torch.rand(len(points)) < 0.9] for points, _, _ in poses]
    first = clouds[0]
    clouds += [first[:0], first[:1], first[:2], first + 500, first[::20], first.repeat(3, 1)]
    clouds.append(first.where(torch.rand(first.shape) < 0.99, torch.nan))
    runs = run_without_torch(deployed.graph, [{"points": cloud.numpy()} for cloud in clouds])
    runs = [tuple(map(torch.from_numpy, run)) for run in runs]
    for cloud, run in zip(clouds, runs, strict=True):
        torch.testing.assert_close(run, LIDAR.detect(deployed.model, cloud), rtol=1e-4, atol=1e-4)
    is_found = [
        ((driveops.box_iou_3d(true_boxes, boxes) > LIDAR.MIN_IOU) & (true_labels[:, None] == labels)).any(1)
        for (_, true_boxes, true_labels), (boxes, _, labels) in zip(poses, runs, strict=False)
    ]
    assert torch.cat(is_found).float().mean() > deployed.min_recall


def assert_prints_torchs_boxes(run, deployed, sweep):
    """`run` takes the graph, the sweep and its number of columns."""
    for points, min_count in (deployed.frame.points[::2], 5), (torch.empty(0, 3), 0):
        F.pad(points, (0, 2), value=9).numpy().tofile(sweep)
        _, *rows = run(deployed.graph, sweep, "5").splitlines()
        boxes, scores, labels = LIDAR.detect(deployed.model, points)
        printed = torch.tensor([list(map(float, row.split())) for row in rows]).view(-1, 9)
        torch.testing.assert_close(printed, torch.column_stack([labels, scores, boxes]), rtol=1e-4, atol=1e-4)
        assert len(rows) >= min_count


def test_the_python_example_needs_no_torch(deployed, tmp_path):
    def run(*arguments):
        return python_without_torch(EXAMPLES / "run_detector.py", *arguments)

    assert_prints_torchs_boxes(run, deployed, tmp_path / "sweep.bin")


def built_example(folder):
    """conda-forge's headers, with PyPI's library: conda-forge's needs a newer C++ runtime than many have."""
    [library] = Path(onnxruntime.__path__[0], "capi").glob("libonnxruntime.so.*")
    (folder / "lib").mkdir()
    for name in "libonnxruntime.so", "libonnxruntime.so.1":
        (folder / "lib" / name).symlink_to(library)
    (folder / "include").symlink_to(ROOT / "build/onnxruntime/include")
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(user CXX)\n"
        f'include("{EXAMPLES}/cpp/detect_boxes.cmake")'
    )
    subprocess.run(["cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={folder}"], cwd=folder, check=True)
    subprocess.run(["cmake", "--build", "build"], cwd=folder, check=True)
    return folder / "build/detect_boxes"


def test_the_cpp_example_prints_the_boxes_and_refuses_a_cut_sweep(deployed, tmp_path):
    library = subprocess.check_output([sys.executable, "-m", "driveops_onnxruntime"], text=True).strip()
    command, sweep = [built_example(tmp_path), library], tmp_path / "sweep.bin"
    assert_prints_torchs_boxes(lambda *rest: subprocess.check_output([*command, *rest]), deployed, sweep)
    sweep.write_bytes(bytes(17))
    done = subprocess.run([*command, deployed.graph, sweep, "4"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, f"{sweep} does not hold whole points of 4 columns\n")

    class LikeCenterPoint(torch.nn.Module):
        """Four columns in, and labels of int32."""

        def forward(self, points):
            return points * 2, points[:, 0], points[:, 3].int()

    points, graph = torch.arange(10.0).view(2, 5), tmp_path / "other.onnx"
    driveops.onnx.export(
        LikeCenterPoint(), (points[:, :4],), graph, output_names=["boxes", "scores", "labels"]
    )
    points.numpy().tofile(sweep)
    printed = subprocess.check_output([*command, graph, sweep, "5"], text=True)
    assert printed.splitlines()[1:] == ["3 0 0 2 4 6", "8 5 10 12 14 16"]
