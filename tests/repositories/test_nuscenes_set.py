"""The small nuScenes set, as nuscenes-devkit reads it."""

import json

import numpy as np
import pytest
from repositories.nuscenes_set import write_nuscenes_set

pytestmark = pytest.mark.repositories

KEY_FRAMES, SPEED = 3, 2.0


@pytest.fixture(scope="module")
def folder(tmp_path_factory, frames):
    folder = tmp_path_factory.mktemp("nuscenes")
    write_nuscenes_set(folder, KEY_FRAMES, SPEED)
    return str(folder)


@pytest.fixture(scope="module")
def database(folder):
    from nuscenes import NuScenes

    return NuScenes("v1.0-mini", folder, verbose=False)


@pytest.fixture(scope="module")
def frame(frames):
    return json.loads((frames / "nuscenes/frame.json").read_text())


def test_every_sample_has_the_frames_boxes(database, frame):
    assert len(database.sample) == 2 * KEY_FRAMES
    expected = np.array([each["box"] for each in frame["boxes"]])
    for sample in database.sample:
        _, boxes, _ = database.get_sample_data(sample["data"]["LIDAR_TOP"])
        actual = [[*box.center, *box.wlh[[1, 0, 2]], box.orientation.yaw_pitch_roll[0]] for box in boxes]
        np.testing.assert_allclose(actual, expected, atol=1e-9)
        speeds = [np.linalg.norm(database.box_velocity(token)) for token in sample["anns"]]
        np.testing.assert_allclose(speeds, SPEED)


def test_the_cameras_have_the_frames_calibration(database, frame):
    from nuscenes.utils.geometry_utils import BoxVisibility

    centres = np.array([[*each["box"][:3], 1] for each in frame["boxes"]])
    for camera in frame["cameras"]:
        capture = database.sample[-1]["data"][camera["name"]]
        _, boxes, intrinsics = database.get_sample_data(capture, BoxVisibility.NONE)
        expected = centres @ np.transpose(camera["lidar2cam"][:3])
        np.testing.assert_allclose([box.center for box in boxes], expected, atol=1e-4)
        assert intrinsics.tolist() == camera["cam2img"]


def test_sweeps_lie_behind_the_key_frame(database):
    from nuscenes.utils.data_classes import LidarPointCloud, RadarPointCloud

    sample = database.sample[1]
    cloud, lags = LidarPointCloud.from_file_multisweep(database, sample, "LIDAR_TOP", "LIDAR_TOP", nsweeps=11)
    assert np.unique(lags) == pytest.approx(np.linspace(0, 0.5, 11), abs=1e-6)
    newest, oldest = (cloud.points[:3, lags[0] == lag] for lag in (lags.min(), lags.max()))
    assert (oldest - newest).mean(1) == pytest.approx([0, -SPEED / 2, 0], abs=0.05), "the LiDAR's y is ahead"
    assert (
        RadarPointCloud.from_file(database.get_sample_data_path(sample["data"]["RADAR_FRONT"])).nbr_points()
        == 0
    )


@pytest.mark.parametrize(
    ("version", "names"),
    [("mini", ["mini_train", "mini_val"]), ("trainval", ["train", "val"]), ("test", ["test"])],
)
def test_each_split_has_a_scene(folder, version, names):
    from nuscenes import NuScenes
    from nuscenes.utils.splits import create_splits_scenes

    scenes, splits = NuScenes(f"v1.0-{version}", folder, verbose=False).scene, create_splits_scenes()
    assert all(scene["name"] in splits[name] for scene, name in zip(scenes, names, strict=True))


def test_the_ego_follows_a_lane_as_its_can_bus_says(folder, database):
    from nuscenes.can_bus.can_bus_api import NuScenesCanBus
    from nuscenes.map_expansion.map_api import NuScenesMap, locations

    sample = database.sample[1]
    pose = database.get(
        "ego_pose", database.get("sample_data", sample["data"]["LIDAR_TOP"])["ego_pose_token"]
    )
    messages = NuScenesCanBus(folder).get_messages(database.scene[0]["name"], "pose")
    assert [each["pos"] for each in messages if each["utime"] == sample["timestamp"]] == [pose["translation"]]
    x, y, _ = pose["translation"]
    assert database.map[0]["mask"].is_on_mask([x, x], [y, y + 20]).tolist() == [True, False]
    for location in locations:
        road = NuScenesMap(folder, location)
        lane = road.layers_on_point(x, y)["lane"]
        (connector,) = road.get_outgoing_lane_ids(lane)
        centres = road.discretize_lanes([lane, connector], 0.1)
        assert np.linalg.norm(np.array(centres[lane])[:, :2] - [x, y], axis=1).min() < 0.1
        assert centres[lane][-1] == pytest.approx(centres[connector][0])
        assert road.get_map_mask((x, y, 60, 60), 0, canvas_size=(120, 120))[:-1].any(axis=(1, 2)).all()
