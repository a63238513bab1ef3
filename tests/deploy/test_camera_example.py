"""The example's whole model, by each route, on other values and sizes than it was exported with."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from onnx_graphs import FixedRig, Session, domains, export
from tensorrt_parser import FLOAT64, complaints

from driveops.cli.frames import street_rig

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/camera_to_bev.py"))
FREE = torch.export.Dim.DYNAMIC
DYNAMIC_SHAPES = ({0: FREE, 1: FREE},) * 3 + ({0: FREE},)  # the batch and the cameras


@pytest.fixture
def model():
    """The layers that predict offsets start at zero, which would hide how those are used."""
    model = EXAMPLE["CameraToBev"]().eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return model


def inputs(batch_size, num_cameras):
    height, width = EXAMPLE["IMAGE_SIZE"]
    cameras = street_rig()[:num_cameras]
    shrink = torch.tensor([[width / cameras[0].width], [height / cameras[0].height], [1]])
    intrinsics = torch.stack([shrink * camera.cam2img for camera in cameras]).float()
    camera_to_ego = torch.stack([camera.lidar2cam.inverse() for camera in cameras]).float()
    turns = torch.eye(4).repeat(batch_size, 1, 1)
    turns[:, :2, :2] = torch.linalg.qr(torch.randn(batch_size, 2, 2)).Q
    calibration = (each.repeat(batch_size, 1, 1, 1) for each in (intrinsics, camera_to_ego))
    return torch.rand(batch_size, num_cameras, 3, height, width) - 0.5, *calibration, turns


@pytest.mark.parametrize("custom_nodes", [False, True], ids=["standard", "nodes"])
def test_onnx_runtime_matches_torch(model, custom_nodes):
    graph = export(model, inputs(2, 4), custom_nodes, DYNAMIC_SHAPES)
    ours = {node.op_type for node in graph.graph.node if node.domain == "driveops"}
    nodes = {"deform_conv2d", "lift_splat", "frustum_cells", "deformable_attention"}
    assert ours == (nodes if custom_nodes else set())
    assert domains(graph) <= {"", "driveops"}
    assert custom_nodes or complaints(graph) == {FLOAT64, "CumSum: INT64"}  # for any number of cameras
    session = Session(graph)
    for sizes in (1, 6), (3, 5):
        tensors = inputs(*sizes)
        expected = model(*tensors)
        assert expected.std() > 0.1
        torch.testing.assert_close(session(*tensors)[0], expected, rtol=1e-4, atol=1e-4)


def test_tensorrt_takes_the_graph_of_a_fixed_rig(model):
    images, *calibration = inputs(1, 6)
    fixed = FixedRig(model, *calibration)
    graph = export(fixed, (images,), False)
    assert not complaints(graph)
    images = torch.rand_like(images) - 0.5
    torch.testing.assert_close(Session(graph)(images)[0], fixed(images), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("compiled", [False, True], ids=["export", "aotinductor"])
@pytest.mark.redundant
def test_a_saved_program_runs_in_a_new_process(model, compiled, tmp_path):
    program = torch.export.export(model, inputs(2, 4), dynamic_shapes=DYNAMIC_SHAPES)
    if compiled:
        torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))
    else:
        torch.export.save(program, tmp_path / "model.pt2")
    load = (
        "torch._inductor.aoti_load_package('model.pt2')"
        if compiled
        else "torch.export.load('model.pt2').module()"
    )
    tensors = inputs(3, 5)
    torch.save(tensors, tmp_path / "in.pt")
    script = f"import torch, driveops; torch.save({load}(*torch.load('in.pt')), 'out.pt')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), model(*tensors), rtol=1e-4, atol=1e-4)
