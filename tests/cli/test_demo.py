"""`driveops demo`: what its panels hold, its verdict, and its messages."""

import json
import math
import struct
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pretend_gpu
import pytest
import torch
from PIL import Image

import driveops
from driveops._native import select_isa
from driveops._platform import IS_WINDOWS
from driveops.cli import devices
from driveops.cli.demo import check as check_module
from driveops.cli.demo import command, picture
from driveops.cli.demo.bev import CELL
from driveops.cli.demo.check import TOLERANCE, Checker, near_border
from driveops.cli.demo.lift import _fit_ground
from driveops.cli.demo.pipeline import perceive
from driveops.cli.frames import street_rig, street_scene
from driveops.cli.frames.scenery import ROAD_USERS
from driveops.cli.main import main

OPERATORS = [
    "bev_pool",
    "grid_sample_3d",
    "roi_align_rotated",
    "deformable_aggregation",
    "anchor_response_flags",
]


@pytest.fixture(scope="module")
def street():
    frame, checker = street_scene(), Checker()
    return frame, perceive(frame, checker), checker.checks


def painted(rgba, box):
    """Which pixels of `rgba` [4, H, W] show the paint of a road user, in any shade."""
    paint = torch.tensor(ROAD_USERS[box].colour, dtype=torch.float32)[:, None, None]
    return (torch.cosine_similarity(rgba[:3], paint, dim=0) > 0.998) & (rgba[3] > 0.9)


def chosen_vehicles(frame, results):
    vehicles = [(slot, box) for slot, box in enumerate(results.chosen) if frame.labels[box] != "pedestrian"]
    assert len(vehicles) >= 5
    return vehicles


def test_operators_agree_with_their_references(street):
    _, _, checks = street
    assert [name for name, check in checks.items() if check.passed] == OPERATORS
    assert [name for name, check in checks.items() if check.gradient_error is None] == OPERATORS[-1:]
    assert max(check.ambiguous_share for check in checks.values()) < 0.005


def test_key_points_gather_the_paint_of_their_box(street):
    frame, results, _ = street
    for slot, box in chosen_vehicles(frame, results):
        assert painted(results.gathered[slot], box).float().mean() > 0.3


def test_paint_lies_at_its_box_before_and_after_the_move(street):
    frame, results, _ = street
    for view, grid in ((results.view, results.grid), (results.moved_view, results.moved_grid)):
        for _, box in chosen_vehicles(frame, results):
            pixels = painted(view, box).nonzero().flip(1).float()
            metres = (pixels.median(dim=0).values - grid.to_pixels(frame.boxes[box, :3])).norm() * CELL
            assert metres < frame.boxes[box, 3] / 2


def test_map_faces_up_and_follows_the_vehicle(street):
    _, results, _ = street
    assert results.grid.to_pixels(torch.tensor([2.0, 1.0, 0.0])).tolist() == [192 - 8, 192 - 16]
    right = results.grid.moved(metres=4, degrees=90).to_pixels(torch.tensor([4.0, -1.0, 0.0]))
    assert right.tolist() == pytest.approx([192, 192 - 8])


def test_crops_are_upright(street):
    frame, results, _ = street
    for slot, box in chosen_vehicles(frame, results):
        crop = results.crops[slot]
        offsets = (painted(crop, box).nonzero() + 0.5) / crop.shape[-1] - 0.5
        reach = offsets.abs().amax(dim=0) * results.crop_sides[slot]  # metres along and across
        assert (reach < frame.boxes[box, 3:5] / 2 + 0.7).all()


def test_flagged_cells_hold_the_box_centres(street):
    flags = street[1].flags
    cells = {
        ((y1 + y2) / 2 // flags.stride, (x1 + x2) / 2 // flags.stride)
        for x1, y1, x2, y2 in flags.rectangles.tolist()
    }
    assert len(cells) >= 3
    assert set(map(tuple, flags.cells.nonzero().tolist())) == cells


def test_only_coordinates_that_can_change_sides_are_ambiguous():
    pixels = torch.tensor([7 - 1e-5, 7, 7 + 1e-5, 7.001, 7.5], dtype=torch.float64)
    assert near_border(pixels).tolist() == [True, False, True, False, False]


@pytest.mark.parametrize(
    ("fault", "values_right", "gradients_right"),
    [
        (lambda output: output, True, True),
        (lambda output: output + 0.001, False, True),
        (lambda output: output + math.nan, False, True),
        (lambda output: output + 0.001 * (output - output.detach()), True, False),
        (lambda output: output + (output - output.detach()).sqrt() * 0, True, False),
    ],
    ids=["none", "value", "NaN value", "gradient", "NaN gradient"],
)
def test_checker_finds_a_fault(monkeypatch, fault, values_right, gradients_right):
    bev_pool = driveops.bev_pool
    monkeypatch.setattr(driveops, "bev_pool", lambda **arguments: fault(bev_pool(**arguments)))
    checker = Checker()
    feats, coords = torch.ones(2, 4, requires_grad=True), torch.tensor([[0, 1, 0, 0], [1, 2, 0, 0]])
    checker.call("bev_pool", {"feats": feats, "coords": coords, "grid_size": (1, 1, 2, 3)})
    check = checker.checks["bev_pool"]
    assert (check.value_error <= TOLERANCE) == values_right
    assert (check.gradient_error <= TOLERANCE) == gradients_right
    assert check.passed == (values_right and gradients_right)


def write_frame(folder, boxes):
    """One camera over a few ground points. Its name would be an error as mathtext, in XML and in UTF-8."""
    camera = street_rig()[0]
    Image.new("L", (camera.width, camera.height), 128).save(folder / "image.png")
    (folder / "sweep.bin").write_bytes(struct.pack("<9f", 5, 0, -2, 9, 1, -2, 9, -1, -2))
    calibration = {"cam2img": camera.cam2img.tolist(), "lidar2cam": camera.lidar2cam.tolist()}
    manifest = {
        "lidar": {"file": "sweep.bin", "columns": 3},
        "cameras": [{"name": "$\\no$\0<\ud800", "image": "image.png", **calibration}],
        "boxes": boxes,
    }
    (folder / "frame.json").write_text(json.dumps(manifest))


def verdicts(printed):
    rows = [line.split() for line in printed.splitlines()]
    return {row[0]: row[-1] for row in rows if row and row[0] in OPERATORS}


def test_command_draws_a_frame_without_boxes(tmp_path, monkeypatch, capsys):
    write_frame(tmp_path, boxes=[])
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--frame", "."]) == 0
    assert verdicts(capsys.readouterr().out) == dict.fromkeys(OPERATORS, "ok")
    with Image.open("driveops-demo.png") as picture:
        assert picture.convert("RGB").getpixel((280, 300)) == pytest.approx(
            (128, 128, 128), abs=1
        )  # the road


def test_by_default_the_operators_run_on_a_gpu_and_nothing_else_does(tmp_path, capsys):
    """So no product there can be rounded to TF32."""
    write_frame(tmp_path, boxes=[{"label": "car", "box": [9, 0, -1, 4, 2, 2, 0.5]}])
    with pretend_gpu.in_place() as calls:
        assert main(["demo", "--frame", str(tmp_path), "--output", str(tmp_path / "out.png")]) == 0
    printed = capsys.readouterr().out
    assert f"Device: cuda:0 ({pretend_gpu.NAME})\n" in printed
    assert verdicts(printed) == dict.fromkeys(OPERATORS, "ok")
    computations = set(calls) - {"detach", "requires_grad_", "synchronize"}
    assert computations == {"grad", *(f"{name}.default" for name in OPERATORS)}


def test_a_time_on_a_gpu_lasts_until_it_is_done(monkeypatch):
    with pretend_gpu.in_place() as calls:
        clock = SimpleNamespace(perf_counter=lambda: calls.count("synchronize"))
        monkeypatch.setattr(check_module, "time", clock)
        checker = Checker("cuda")
        feats, coords = torch.ones(1, 4, requires_grad=True), torch.zeros(1, 4, dtype=torch.int64)
        checker.call("bev_pool", {"feats": feats, "coords": coords, "grid_size": (1, 1, 1, 1)})
    assert checker.checks["bev_pool"].forward_seconds == checker.checks["bev_pool"].backward_seconds == 1


def fail_to_launch(*arguments):
    raise RuntimeError("driveops: CUDA error: no kernel image is available for execution on the device")


@pytest.fixture
def demo_without_work(tmp_path, monkeypatch):
    """Runs the command, and gives its status and the devices on which it would have run the operators."""
    write_frame(tmp_path, boxes=[])
    used = []
    monkeypatch.setattr(command, "perceive", lambda frame, checker: used.append(str(checker.device)))
    monkeypatch.setattr(command, "format_table", lambda checks: "")
    monkeypatch.setattr(picture, "save_picture", lambda *arguments: None)
    arguments = ["demo", "--frame", str(tmp_path), "--output", str(tmp_path / "out.png")]
    return lambda *options: (main([*arguments, *options]), used)


@pytest.mark.parametrize(
    ("owner", "name", "stand_in", "reason"),
    [
        (torch.cuda, "is_available", lambda: False, "finds no GPU that it can use"),
        (
            devices,
            "cuda_problem",
            lambda: "driveops: built without CUDA kernels",
            "built without CUDA kernels",
        ),
        (driveops, "anchor_response_flags", fail_to_launch, "CUDA error: no kernel image is available"),
    ],
    ids=["old driver", "no kernels", "kernels for other GPUs"],
)
def test_an_unusable_gpu_is_passed_over_with_the_reason(
    owner, name, stand_in, reason, demo_without_work, capsys
):
    with pretend_gpu.in_place(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, stand_in)
        assert demo_without_work() == (0, ["cpu"])
        _, device, why, *_ = capsys.readouterr().out.splitlines()
        assert device.startswith(f"Device: cpu ({select_isa()}, ")
        assert why.startswith("The GPU is not used: ")
        assert reason in why
        assert demo_without_work("--device", "cuda") == (2, ["cpu"])
        assert main(["bench", "--device", "cuda"]) == 2
    assert [reason in line for line in capsys.readouterr().err.splitlines()] == [True, True]


def test_a_second_gpu_serves_if_the_first_cannot(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(devices, "gpu_problem", lambda gpu: "" if gpu.index else "no kernel image")
    assert devices.choose_device(None) == (torch.device("cuda", 1), "")


def test_a_gpu_that_torch_cannot_see_is_mentioned_only_if_it_is_there(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(devices, "_NVIDIA_DRIVER", tmp_path / "driver")
    assert devices.choose_device(None) == (torch.device("cpu"), "")
    (tmp_path / "driver").touch()
    assert "finds no GPU that it can use" in devices.choose_device(None)[1]


def test_the_cpu_can_be_asked_for(demo_without_work, capsys):
    with pretend_gpu.in_place() as calls:
        assert demo_without_work("--device", "cpu") == (0, ["cpu"])
    assert not calls
    assert "GPU" not in capsys.readouterr().out


def test_wrong_operator_gives_status_1_and_names_stay_text(tmp_path, monkeypatch, capsys):
    tmp_path /= "--" if IS_WINDOWS else "\x1b[2J--><"  # which is no name there
    tmp_path.mkdir()
    write_frame(tmp_path, boxes=[{"label": "$a^^b$\x08\uffff", "box": [9, 0, -1, 4, 2, 2, 0.5]}])
    roi_align_rotated = driveops.roi_align_rotated
    monkeypatch.setattr(
        driveops, "roi_align_rotated", lambda **arguments: roi_align_rotated(**arguments).flip(2)
    )
    assert main(["demo", "--frame", str(tmp_path), "--output", str(tmp_path / "out.svg")]) == 1
    printed = capsys.readouterr()
    assert verdicts(printed.out) == {**dict.fromkeys(OPERATORS, "ok"), "roi_align_rotated": "FAILED"}
    assert "past the tolerance: roi_align_rotated\n" in printed.err
    assert "\x1b" not in printed.out
    svg = (tmp_path / "out.svg").read_text(encoding="utf-8")
    assert "roi_align_rotated: FAILED" in svg
    assert r"$a^^b$\x08\uffff" in svg
    assert ElementTree.fromstring(svg).tag.endswith("svg")


def test_beams_without_a_return_do_not_lift_the_ground():
    road = torch.rand(50, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([20, 20, 0]) - 1.7
    assert _fit_ground(torch.cat([road, torch.zeros(450, 3)])).tolist() == pytest.approx(
        [0, 0, -1.7], abs=1e-5
    )


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (".", "is a folder"),
        ("demo.txt", "must end in one of .png"),
        ("absent/demo.png", "there is no folder"),
    ],
)
def test_bad_output_is_refused_before_the_frame_is_read(tmp_path, capsys, output, message):
    assert main(["demo", "--frame", str(tmp_path), "--output", str(tmp_path / output)]) == 2
    assert message in capsys.readouterr().err


def test_without_the_extra_one_line_says_what_to_install(tmp_path):
    script = """
import sys
import torch
sys.modules.update(matplotlib=None, PIL=None, numpy=None)
from driveops.cli.frames import street_scene
from driveops.cli.main import main
street_scene()
sys.exit(main(["demo"]))
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    (line,) = result.stderr.splitlines()
    assert line.endswith('pip install "driveops[demo]"')
    assert result.returncode == 2
