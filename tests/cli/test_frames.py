"""Reading frames, projecting into their cameras, and the generated street."""

import json
import math
import re
import struct

import pytest
import torch
from PIL import Image

from driveops.cli.frames import Camera, project, read_frame, read_rig, street_rig, street_scene
from driveops.cli.frames.boxes import count_points
from driveops.cli.frames.camera import in_image
from driveops.cli.frames.raycast import NOTHING, Rays, cast
from driveops.cli.frames.rig import LIDAR_HEIGHT
from driveops.cli.frames.scenery import ROAD_USERS

CAM2IMG = [[10, 0, 4], [0, 20, 3], [0, 0, 1]]
LIDAR2CAM = [[0, -1, 0, 0.5], [0, 0, -1, 0], [1, 0, 0, -1], [0, 0, 0, 1]]  # at (1, 0.5, 0), looking along x
BOX = [5.0, 1.0, -0.5, 4.0, 2.0, 1.5, 0.25]


def write_sweep(path, *values):
    path.write_bytes(struct.pack(f"<{len(values)}f", *values))


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "frame.json").read_bytes())
    edit(manifest)
    (folder / "frame.json").write_text(json.dumps(manifest))


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "rue de l'été"
    folder.mkdir()
    write_sweep(folder / "sweep 1.bin", 1, 2, 3, 99, 4, 5, 6, 99)
    image = Image.new("RGB", (8, 6), (10, 20, 30))
    image.putpixel((7, 1), (200, 100, 50))
    image.save(folder / "caméra.png")
    manifest = {
        "lidar": {"file": "sweep 1.bin", "columns": 4},
        "cameras": [{"name": "avant", "image": "caméra.png", "cam2img": CAM2IMG, "lidar2cam": LIDAR2CAM}],
        "boxes": [{"label": "vélo", "box": BOX}],
    }
    (folder / "frame.json").write_text(json.dumps(manifest, indent=1, ensure_ascii=False), encoding="utf-8")
    return folder


def test_written_frame_reads_back_equal(folder):
    frame = read_frame(folder)
    assert frame.points.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert (frame.boxes.tolist(), frame.labels) == ([BOX], ["vélo"])
    assert frame.images[0][:, 1, 6:].T.tolist() == [[10, 20, 30], [200, 100, 50]]
    for (camera,) in (frame.cameras, read_rig(str(folder))):
        assert (camera.name, camera.width, camera.height) == ("avant", 8, 6)
        assert (camera.cam2img.tolist(), camera.lidar2cam.tolist()) == (CAM2IMG, LIDAR2CAM)
        assert camera.cam2img.dtype == camera.lidar2cam.dtype == torch.float64


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_manifest_saved_on_windows(folder, encoding):
    path = folder / "frame.json"
    path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert read_frame(folder).labels == ["vélo"]


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [
        ("1", 1, [255, 255, 255]),
        ("L", 77, [77, 77, 77]),
        ("LA", (77, 128), [77, 77, 77]),
        ("P", (9, 8, 7), [9, 8, 7]),
        ("RGBA", (9, 8, 7, 128), [9, 8, 7]),
    ],
)
def test_images_become_rgb(folder, mode, colour, expected):
    Image.new(mode, (8, 6), colour).save(folder / "caméra.png")
    assert read_frame(folder).images[0][:, 0, 0].tolist() == expected


def test_grey_jpeg_in_a_subfolder(folder):
    (folder / "前 方").mkdir()
    Image.new("L", (8, 6), 77).save(folder / "前 方" / "0001.JPG", quality=100)
    edit_manifest(folder, lambda m: m["cameras"][0].update(image="前 方/0001.JPG"))
    assert read_frame(folder).images[0][:, 0, 0].tolist() == [77, 77, 77]


@pytest.mark.parametrize(
    "edit", [lambda m: m.pop("boxes"), lambda m: m.update(boxes=[]), lambda m: m.update(boxes=None)]
)
def test_boxes_are_optional(folder, edit):
    edit_manifest(folder, edit)
    frame = read_frame(folder)
    assert (frame.boxes.shape, frame.labels) == ((0, 7), [])


def test_points_that_are_not_finite_are_dropped(folder):
    write_sweep(folder / "sweep 1.bin", math.nan, 0, 0, 0, 1, 2, 3, math.nan, 0, 0, math.inf, 0)
    assert read_frame(folder).points.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.pop("lidar"), "lidar is missing"),
        (lambda m: m.update(lidar="a.bin"), 'lidar must be an object, got "a.bin"'),
        (lambda m: m["lidar"].update(columns=2), "lidar.columns must be an integer of at least 3, got 2"),
        (lambda m: m["lidar"].update(columns=3.5), "lidar.columns must be an integer of at least 3, got 3.5"),
        (lambda m: m["lidar"].pop("columns"), "lidar.columns is missing"),
        (lambda m: m["boxes"][0].pop("label"), "boxes[0].label is missing"),
        (lambda m: m.update(cameras={}), "cameras must be a list, got {}"),
        (lambda m: m.update(cameras=[]), "cameras must list at least one camera"),
        (lambda m: m["cameras"][0].pop("cam2img"), "cameras[0].cam2img is missing"),
        (lambda m: m["cameras"][0].update(name=[]), "cameras[0].name must be a string, got []"),
        (
            lambda m: m["cameras"][0].update(lidar2cam=CAM2IMG),
            "cameras[0].lidar2cam must be 3 x 4 or 4 x 4 finite numbers, got 3 x 3",
        ),
        (
            lambda m: m["cameras"][0].update(cam2img=[[1], []]),
            "cameras[0].cam2img must be 3 x 3 or 3 x 4 or 4 x 4 finite numbers, got [[1], []]",
        ),
        (
            lambda m: m["boxes"][0].update(box=[math.nan] * 7),
            "boxes[0].box must be 7 finite numbers, got [NaN",
        ),
    ],
)
def test_faulty_key_is_named(folder, edit, message):
    edit_manifest(folder, edit)
    with pytest.raises(ValueError, match=re.escape(f"{folder / 'frame.json'}: {message}")):
        read_frame(folder)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("frame.json", lambda path: path.unlink(), "{}: no such file"),
        ("frame.json", lambda path: path.write_text("{"), "{}: not valid JSON"),
        ("frame.json", lambda path: path.write_text("[" * 100_000), "{}: not valid JSON"),
        ("sweep 1.bin", lambda path: path.unlink(), "lidar.file names {}, but there is no such file"),
        (
            "sweep 1.bin",
            lambda path: write_sweep(path, *range(7)),
            "{}, whose 28 bytes are not whole rows of 4",
        ),
        ("sweep 1.bin", write_sweep, "lidar.file names {}, which holds no finite point"),
        ("caméra.png", lambda path: path.unlink(), "cameras[0].image names {}, but there is no such file"),
        ("caméra.png", lambda path: path.write_bytes(path.read_bytes()[:50]), "{}, which is not a readable"),
        ("caméra.png", lambda path: Image.new("I;16", (8, 6)).save(path), "{}, which has more than 8 bits"),
    ],
)
def test_faulty_file_is_named(folder, name, damage, message):
    damage(folder / name)
    with pytest.raises(ValueError, match=re.escape(message.format(folder / name))):
        read_frame(folder)


def test_projection_by_hand():
    camera = Camera("c", torch.tensor(CAM2IMG).double(), torch.tensor(LIDAR2CAM).double(), width=8, height=6)
    uv, depth = project([camera, camera], torch.tensor([[11.0, -1.5, 0.5], [-1.0, -1.5, 0.0]]))
    torch.testing.assert_close(depth, torch.tensor([[10.0, 10.0], [-2.0, -2.0]]))
    torch.testing.assert_close(uv[:, 1], torch.tensor([[6 / 8, 2 / 6], [12e5 / 8, -6e5 / 6]]))
    assert camera.position.tolist() == [1, 0.5, 0]


def test_rig_sees_all_around_with_little_overlap():
    azimuths = torch.arange(360.0).deg2rad()
    ring = 30 * torch.stack([azimuths.cos(), azimuths.sin(), torch.zeros(360)], dim=1)
    seen = in_image(project(street_rig(), ring)[0])
    assert seen.any(dim=1).all()
    assert 0.17 < seen.float().mean() < 0.2


def test_rays_stop_at_the_nearest_box():
    far, near = [10, 0, 0, 2, 2, 8, 0], [5, 0, 0, 4, 2, 1, math.pi / 2]
    rays = Rays(torch.zeros(3), torch.tensor([[1.0, 0, 0], [-1, 0, 0]]), slopes=torch.tensor([0, 0.25, 1]))
    hit, points = cast(rays, torch.tensor([near, far]))
    assert hit.tolist() == [[0, NOTHING], [1, NOTHING], [NOTHING, NOTHING]]
    torch.testing.assert_close(points[:2, 0], torch.tensor([[4, 0, 0], [9, 0, 2.25]]))


def test_street_lidar_and_cameras_agree_with_its_boxes():
    frame = street_scene()
    assert frame.points[:, 2].min() == pytest.approx(-LIDAR_HEIGHT, abs=1e-3)
    assert count_points(frame.points, frame.boxes).min() > 50

    uv, _ = project(frame.cameras, frame.boxes[:, :3] - torch.tensor([0, 0, 0.1]))
    vehicles = [(box, k) for box, k in in_image(uv).nonzero().tolist() if frame.labels[box] != "pedestrian"]
    assert len(vehicles) >= 8
    for box, k in vehicles:
        column, row = (uv[box, k] * torch.tensor([frame.cameras[k].width, frame.cameras[k].height])).long()
        shade = frame.images[k][:, row, column] / torch.tensor(ROAD_USERS[box].colour)
        assert shade.min() > 0.75
        assert shade.max() - shade.min() < 0.03
