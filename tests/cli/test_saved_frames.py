"""Frames as people save them: each is read rightly, or refused with its cause."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import pickle
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from driveops.cli.frames import project, read_frame
from driveops.cli.main import main

CAM2IMG = np.array([[60.0, 0, 40], [0, 60, 22], [0, 0, 1]])
LIDAR2CAM = np.array([[0, -1, 0, 0], [0, 0, -1, -0.2], [1, 0, 0, -0.5], [0, 0, 0, 1]])
BOX = np.array([12, -1.5, -1, 4.4, 1.9, 1.5, 0.3])


def road(count=840):
    return np.random.default_rng(0).random((count, 3)) * [30, 20, 0.05] + [2, -10, -1.7]


def spinning(count=840):
    """Sixteen beams that fire in turn, up and down, inside a round wall."""
    beams = np.arange(count) % 16
    slope, azimuth = np.tan(np.deg2rad(beams - 15 + 15 * (beams % 2))), np.arange(count) * 2 * np.pi / count
    reach = np.where(slope < -1.7 / 40, -1.7 / slope, 40)
    return np.c_[reach * np.cos(azimuth), reach * np.sin(azimuth), reach * slope]


def flat(count=840):
    return np.c_[np.arange(count) // 5, np.arange(count) % 5 - 2, np.zeros(count)] / 4


def with_attributes(xyz, columns):
    """Intensity, ring, time and reflectance."""
    random, count = np.random.default_rng(1), len(xyz)
    attributes = random.integers(256, size=count), np.arange(count) % 32, *random.random((2, count))
    return np.column_stack([xyz, *attributes])[:, :columns]


ROWS = with_attributes(road(), 4)


def raw(rows, dtype="<f4"):
    return rows.astype(dtype).tobytes()


def saved(array, save=np.save):
    buffer = io.BytesIO()
    save(buffer, array)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    """Reads the example of docs/formats.md at a tenth of its resolution, with these parts exchanged."""
    Image.new("RGB", (80, 45), "grey").save(tmp_path / "front.png")

    def write_and_read(sweep=None, columns=4, boxes=(BOX,), **changes):
        (tmp_path / "sweep.bin").write_bytes(raw(ROWS) if sweep is None else sweep)
        camera = {"name": "front", "image": "front.png", "cam2img": CAM2IMG, "lidar2cam": LIDAR2CAM}
        manifest = {
            "lidar": {"file": "sweep.bin", "columns": columns},
            "cameras": [camera | changes],
            "boxes": [{"label": "car", "box": box} for box in boxes],
        }
        (tmp_path / "frame.json").write_text(json.dumps(manifest, default=np.ndarray.tolist))
        return read_frame(tmp_path)

    return write_and_read


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8", ">f8", np.longdouble])
def test_npy_is_read_under_any_name(read, dtype):
    rows = ROWS.astype(dtype)
    for array in (rows, np.asfortranarray(rows), rows.flatten(), np.asfortranarray(rows.reshape(8, -1, 4))):
        np.testing.assert_array_equal(read(saved(array)).points, rows[:, :3].astype(np.float32))


@pytest.mark.parametrize("cloud", [road, spinning, flat])
def test_valid_sweeps_raise_no_alarm(read, cloud):
    for columns, count, hole in itertools.product(range(3, 8), (1, 3, 24, 840), (None, 0, np.nan)):
        rows = with_attributes(cloud(count), columns).astype("<f4")
        if hole is not None:
            rows[1::2] = hole
        np.testing.assert_array_equal(read(raw(rows), columns).points, rows[~np.isnan(rows[:, 0]), :3])


@pytest.mark.parametrize(("true", "declared"), list(itertools.permutations(range(3, 8), 2)))
def test_a_wrong_count_of_columns_is_refused(read, true, declared):
    with pytest.raises(ValueError, match=f"seems to have {true} columns, but lidar.columns is {declared}"):
        read(raw(with_attributes(road(), true)), declared)


FAULTY_SWEEPS = {
    "float64": (raw(ROWS, "<f8"), "perhaps float64"),
    "widened float32": (raw(ROWS.astype("<f4"), "<f8"), "perhaps float64"),
    "round float64": (raw(ROWS.round(), "<f8"), "perhaps float64"),
    "big-endian": (raw(ROWS, ">f4"), "little-endian"),
    "integers": (raw(ROWS * 1000, "<i4"), "integers"),
    "float16": (raw(ROWS, "<f2"), ""),
    "millimetres": (raw(ROWS * 1000), "must be in metres"),
    "centimetres": (saved(ROWS * 100), "must be in metres"),
    "kilometres": (raw(ROWS / 1000), "must be in metres"),
    "transposed": (raw(ROWS.T), "seems to be transposed"),
    "transposed npy": (saved(ROWS.T), r"rows of lidar.columns = 4, got \[4, 840\]"),
    "npy of integers": (saved(ROWS.astype("<i2")), "floating-point numbers, got int16"),
    "npy of records": (saved(ROWS.view("f8,f8,f8,f8")), "floating-point"),
    "npy of objects": (saved(ROWS.astype(object)), "not a readable .npy"),
    "truncated npy": (saved(ROWS)[:-16], "not a readable .npy"),
    "empty npy": (saved(ROWS[:0]), "no finite point"),
    "npz": (saved(ROWS, np.savez), "zip archive"),
    "pickle": (pickle.dumps(ROWS), "a pickle"),
    "text": (saved(ROWS, np.savetxt), "is text"),
    "PCD": (b"# .PCD v0.7\nDATA binary\n".ljust(32) + raw(ROWS), "a PCD file"),
    "PLY": (b"ply\nend_header\n".ljust(16) + raw(ROWS), "a PLY file"),
    **{module.__name__: (module.compress(raw(ROWS)), "compressed") for module in (gzip, bz2, lzma)},
}


@pytest.mark.parametrize("fault", FAULTY_SWEEPS)
def test_a_sweep_of_another_kind_is_refused(read, fault):
    content, cause = FAULTY_SWEEPS[fault]
    with pytest.raises(ValueError, match=f"lidar.file names .*sweep.bin, .*{cause}"):
        read(content)


@pytest.mark.parametrize("num_rows", [3, 4])
def test_a_projection_with_a_fourth_column(read, num_rows):
    projection = np.eye(4)
    projection[:3] = np.c_[CAM2IMG, [-32, 0.2, 0.003]]
    frame = read(cam2img=projection[:num_rows], lidar2cam=LIDAR2CAM[:num_rows])
    expected = np.c_[road(), np.ones(840)] @ (projection @ LIDAR2CAM).T
    uv, _ = project(frame.cameras, torch.from_numpy(road()))
    np.testing.assert_allclose(uv[:, 0].numpy() * [80, 45], expected[:, :2] / expected[:, 2:3])


def test_valid_cameras_raise_no_alarm(read):
    for yaw, pitch in itertools.product(np.arange(0, 6.28, 0.27), (-0.3, 0, 0.7, np.pi / 2)):
        right = [np.sin(yaw), -np.cos(yaw), 0]
        forward = [np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), -np.sin(pitch)]
        pose = np.c_[[right, np.cross(forward, right), forward], [0.5, -2, 6]].round(2)
        assert read(lidar2cam=pose).cameras[0].lidar2cam[:3].tolist() == pose.tolist()
    for centre, cropped in ([42, 12], False), ([38, 33], False), ([75, -4], True):
        cam2img = np.c_[CAM2IMG[:, :2], [*centre, 1]]
        assert read(cam2img=cam2img, cropped=cropped).cameras[0].cam2img.tolist() == cam2img.tolist()


@pytest.mark.parametrize(
    ("key", "matrix", "cause"),
    [
        ("lidar2cam", LIDAR2CAM.T, "transposed"),
        ("lidar2cam", np.linalg.inv(LIDAR2CAM), "cam2lidar"),
        ("lidar2cam", np.c_[LIDAR2CAM[:3, :3].T, LIDAR2CAM[:3, 3]], "its inverse"),
        ("lidar2cam", np.c_[[[-0.34, 0, 0.94], [-0.94, 0, -0.34], [0, -1, 0]], np.zeros(3)], "cam2lidar"),
        ("lidar2cam", LIDAR2CAM * [1, 1, 1, 0], "must end in the row 0, 0, 0, 1"),
        ("lidar2cam", LIDAR2CAM * [1.1, 1.1, 1.1, 1], "rigid"),
        ("lidar2cam", LIDAR2CAM * [1, -1, 1, 1], "rigid"),
        ("lidar2cam", CAM2IMG @ LIDAR2CAM[:3], "rigid"),
        ("lidar2cam", LIDAR2CAM[:3] * [1, 1, 1, 100], "metres"),
        ("lidar2cam", np.eye(4), "z axis must point up"),
        ("cam2img", CAM2IMG.T, "transposed"),
        ("cam2img", CAM2IMG @ LIDAR2CAM[:3], "multiplied by lidar2cam"),
        ("cam2img", CAM2IMG * [0, 1, 1], "positive focal lengths"),
        ("cam2img", np.c_[CAM2IMG, [-60 * 540, 0, 0]], "metres"),
        ("cam2img", CAM2IMG * [0.01, 0.01, 1], "not for an image of 80 x 45"),
        *(
            ("cam2img", CAM2IMG * [[scale], [scale], [1]], "not for an image of 80 x 45")
            for scale in (1 / 80, 0.5, 0.8, 1.2, 2)
        ),
    ],
)
def test_a_faulty_matrix_is_refused(read, key, matrix, cause):
    with pytest.raises(ValueError, match=rf"cameras\[0\]\.{key} .*{cause}"):
        read(**{key: matrix})


@pytest.mark.parametrize(
    ("scale", "cause"),
    [([100] * 6 + [1], "metres"), ([1000] * 3 + [1] * 4, "metres"), ([1] * 6 + [57.3], "radians")],
)
def test_boxes_in_other_units_are_refused(read, scale, cause):
    with pytest.raises(ValueError, match=rf"boxes\[0\]\.box .*{cause}"):
        read(boxes=[BOX * scale])


def test_valid_boxes_raise_no_alarm(read):
    train, far, ignored = [0, 9, 0, 80, 3, 4, -6], [900, 0, 0, 4, 2, 2, 0], [-1000] * 3 + [-1] * 3 + [-10]
    for boxes in ([train, far, ignored], [ignored]):
        assert read(boxes=boxes).boxes.tolist() == boxes


def test_an_image_with_an_orientation_is_refused(read, tmp_path):
    exif = Image.Exif()
    for orientation in (1, 3, 6):
        exif[0x112] = orientation
        Image.new("RGB", (80, 45)).save(tmp_path / f"{orientation}.jpg", exif=exif)
    assert read(image="1.jpg").images[0].shape == (3, 45, 80)
    for orientation in (3, 6):
        with pytest.raises(ValueError, match=f"{orientation}.jpg, which has the EXIF orientation"):
            read(image=f"{orientation}.jpg")


def deep_png(value, width=80, height=45):
    """Pillow cannot write 16 bits of colour."""
    pixels = zlib.compress((b"\0" + struct.pack(">H", value) * 3 * 80) * 45)
    chunks = b"IHDR" + struct.pack(">2I5B", width, height, 16, 2, 0, 0, 0), b"IDAT" + pixels, b"IEND"
    framed = (struct.pack(f">I{len(chunk)}sI", len(chunk) - 4, chunk, zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_deep_colour_is_read_only_if_it_fills_its_bits(read, tmp_path):
    (tmp_path / "front.png").write_bytes(deep_png(0x8080))
    assert read().images[0].unique().tolist() == [128]
    for content, cause in (deep_png(4095), "more than 8 bits"), (deep_png(0, 10**5, 10**5), "not a readable"):
        (tmp_path / "front.png").write_bytes(content)
        with pytest.raises(ValueError, match=f"front.png, which .*{cause}"):
            read()


@pytest.mark.parametrize("command", ["demo", "bench"])
def test_a_refusal_is_one_line_of_text_and_status_2(read, tmp_path, capsys, monkeypatch, command):
    with pytest.raises(ValueError, match="no such file"):
        read(image="\x1b[2J\n\0.png")
    monkeypatch.chdir(tmp_path)
    assert main([command, "--frame", "."]) == 2
    assert re.fullmatch(r"[ -~]*cameras\[0\]\.image[ -~]*\n", capsys.readouterr().err)


@pytest.mark.frames
@pytest.mark.parametrize(("name", "columns"), [("kitti", 4), ("nuscenes", 5)])
def test_real_frames_are_read_and_their_faults_found(read, name, columns):
    folder = Path(__file__).parents[3] / "shared/frames" / name
    rows = np.fromfile(folder / "lidar.bin", "<f4").reshape(-1, columns)
    np.testing.assert_array_equal(read_frame(folder).points, rows[:, :3])
    rows = rows[:8400]
    for declared in {3, 4, 5, 6, 7} - {columns}:
        with pytest.raises(ValueError, match=f"seems to have {columns} columns"):
            read(raw(rows), declared)
    for content, cause in (raw(rows, "<f8"), "float64"), (raw(rows * 100), "metres"):
        with pytest.raises(ValueError, match=cause):
            read(content, columns)
