"""A small set in nuScenes' layout, made from the one real frame."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from repositories.kitti_set import FRAMES
from repositories.nuscenes_map import HEADING, LOCATIONS, mask_file, on_road, token, write_maps
from scipy.spatial.transform import Rotation

# These belong to the same split in the mini set as in the full one.
TRAIN_SCENES = ("scene-0061", "scene-0655", "scene-0757", "scene-1077", "scene-1094", "scene-1100")
VAL_SCENES = ("scene-0103", "scene-0916")
TEST_SCENES = ("scene-0077",)

_FRAME = FRAMES / "nuscenes"
_FIRST_TIMESTAMP, _KEY_FRAME_PERIOD, _SCENE_PERIOD, _CAN_PERIOD = (
    1532402927000000,
    500_000,
    10**8,
    20_000,
)  # µs
_CAPTURES = {"lidar": 10, "camera": 6, "radar": 6}  # in one period of the key frames
_EXTENSIONS = {"lidar": "pcd.bin", "camera": "jpg", "radar": "pcd"}
_RADAR_YAWS = {"FRONT": 0, "FRONT_LEFT": 90, "FRONT_RIGHT": -90, "BACK_LEFT": 175, "BACK_RIGHT": -175}
# A first point of NaN is nuScenes' way to store an empty cloud.
_EMPTY_RADAR_CLOUD = b"""# .PCD v0.7 - Point Cloud Data file format
VERSION 0.7
FIELDS x y z dyn_prop id rcs vx vy vx_comp vy_comp is_quality_valid ambig_state x_rms y_rms invalid_state \
pdh0 vx_rms vy_rms
SIZE 4 4 4 1 2 4 4 4 4 4 1 1 1 1 1 1 1 1
TYPE F F F I I F F F F F I I I I I I I I
COUNT 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1
WIDTH 1
HEIGHT 1
VIEWPOINT 0 0 0 1 0 0 0
POINTS 1
DATA binary
""" + np.full(3, np.nan, "<f4").tobytes().ljust(44, b"\0")

# In lidarseg's order, on which VAD's metric relies.
_CATEGORIES = """
noise animal human.pedestrian.adult human.pedestrian.child human.pedestrian.construction_worker
human.pedestrian.personal_mobility human.pedestrian.police_officer human.pedestrian.stroller
human.pedestrian.wheelchair movable_object.barrier movable_object.debris movable_object.pushable_pullable
movable_object.trafficcone static_object.bicycle_rack vehicle.bicycle vehicle.bus.bendy vehicle.bus.rigid
vehicle.car vehicle.construction vehicle.emergency.ambulance vehicle.emergency.police vehicle.motorcycle
vehicle.trailer vehicle.truck flat.driveable_surface flat.other flat.sidewalk flat.terrain static.manmade
static.other static.vegetation vehicle.ego
"""
_VEHICLE = "vehicle.parked", "vehicle.moving"
# A label's category, and its attributes at rest and in motion.
_LABELS = {
    "car": ("vehicle.car", _VEHICLE),
    "truck": ("vehicle.truck", _VEHICLE),
    "bus": ("vehicle.bus.rigid", _VEHICLE),
    "construction_vehicle": ("vehicle.construction", _VEHICLE),
    "bicycle": ("vehicle.bicycle", ("cycle.without_rider", "cycle.with_rider")),
    "pedestrian": ("human.pedestrian.adult", ("pedestrian.standing", "pedestrian.moving")),
    "barrier": ("movable_object.barrier", ()),
    "traffic_cone": ("movable_object.trafficcone", ()),
    "other": ("movable_object.pushable_pullable", ()),
}
_TABLES = (
    *("category", "attribute", "visibility", "sensor", "calibrated_sensor", "log", "map", "scene", "sample"),
    *("sample_data", "ego_pose", "instance", "sample_annotation"),
)


def write_nuscenes_set(folder, key_frames=3, speed=2.0, train_scenes=1, val_scenes=1):
    """Writes v1.0-mini, v1.0-trainval with the same scenes, v1.0-test with one, `maps` and `can_bus`.

    A scene has `key_frames` samples at 2 Hz, with sweeps between them. The ego drives along a straight road
    at `speed` m/s and the boxes keep pace, so every capture is the real frame, with its boxes in the LiDAR
    frame. Images and points are links. The radars see nothing.
    """
    if key_frames < 1 or train_scenes > len(TRAIN_SCENES) or val_scenes > len(VAL_SCENES):
        raise ValueError(
            f"a set needs a key frame, and has at most {len(TRAIN_SCENES)} + {len(VAL_SCENES)} scenes"
        )
    folder, frame = Path(folder), json.loads((_FRAME / "frame.json").read_text())
    write_maps(folder)
    labelled = TRAIN_SCENES[:train_scenes] + VAL_SCENES[:val_scenes]
    for versions, scenes, boxes in [
        (("mini", "trainval"), labelled, frame["boxes"]),
        (("test",), TEST_SCENES, []),
    ]:
        database = _Database(folder, frame, speed)
        for name in scenes:
            database.add_scene(name, key_frames, boxes)
        for version in versions:
            for table in _TABLES:
                _file(folder, f"v1.0-{version}/{table}.json").write_text(json.dumps(database.tables[table]))


def _file(folder, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


def _transform(translation, angles):
    """[4, 4]. The angles are about the fixed x, y and z, in radians."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", angles).as_matrix(), translation
    return matrix


_LIDAR_TO_EGO = _transform([0.944, 0, 1.84], np.radians([-1.39, 0.34, -89.88]))


def _pose(matrix):
    x, y, z, w = Rotation.from_matrix(matrix[:3, :3]).as_quat(canonical=True).tolist()
    return {"translation": matrix[:3, 3].tolist(), "rotation": [w, x, y, z]}


def _link(records):
    tokens = ["", *(record["token"] for record in records), ""]
    for index, record in enumerate(records):
        record.update(prev=tokens[index], next=tokens[index + 2])


class _Database:
    def __init__(self, folder, frame, speed):
        self.folder, self.speed, self.tables, self.sensors = folder, speed, defaultdict(list), []
        for index, name in enumerate(_CATEGORIES.split()):
            self.add("category", name, name=name, description="", index=index)
        for name in sorted({name for _, attributes in _LABELS.values() for name in attributes}):
            self.add("attribute", name, name=name, description="")
        for index, level in enumerate(("v0-40", "v40-60", "v60-80", "v80-100"), start=1):
            self.add("visibility", level, token=str(index), level=level, description="")
        self.maps = [
            self.add("map", location, category="semantic_prior", filename=mask_file(location), log_tokens=[])
            for location in LOCATIONS
        ]
        self.add_sensor("LIDAR_TOP", "lidar", _LIDAR_TO_EGO, _FRAME / frame["lidar"]["file"])
        for camera in frame["cameras"]:
            to_ego = _LIDAR_TO_EGO @ np.linalg.inv(camera["lidar2cam"])
            self.add_sensor(camera["name"], "camera", to_ego, _FRAME / camera["image"], camera["cam2img"])
        for place, yaw in _RADAR_YAWS.items():
            self.add_sensor(f"RADAR_{place}", "radar", _transform([1, 0, 0.5], [0, 0, np.radians(yaw)]))

    def add(self, table, key, **fields):
        self.tables[table].append({"token": token(table, key), **fields})
        return self.tables[table][-1]

    def ego_to_global(self, elapsed):
        return _transform([*on_road(self.speed * elapsed / 1e6), 0], [0, 0, HEADING])

    def add_sensor(self, channel, modality, to_ego, source=None, intrinsics=()):
        sensor = self.add("sensor", channel, channel=channel, modality=modality)["token"]
        self.add(
            "calibrated_sensor", channel, sensor_token=sensor, **_pose(to_ego), camera_intrinsic=intrinsics
        )
        self.sensors.append((channel, modality, source))

    def add_scene(self, name, key_frames, boxes):
        number = (TRAIN_SCENES + VAL_SCENES + TEST_SCENES).index(name)
        start, place = _FIRST_TIMESTAMP + number * _SCENE_PERIOD, len(self.tables["scene"]) % len(LOCATIONS)
        trip = {"logfile": f"n015-2018-07-24-11-{22 + number}-45+0800", "date_captured": "2018-07-24"}
        log = self.add("log", name, vehicle="n015", location=LOCATIONS[place], **trip)
        self.maps[place]["log_tokens"].append(log["token"])
        samples = [
            self.add("sample", timestamp, timestamp=timestamp, scene_token=token("scene", name))
            for timestamp in range(start, start + key_frames * _KEY_FRAME_PERIOD, _KEY_FRAME_PERIOD)
        ]
        _link(samples)
        ends = {"first_sample_token": samples[0]["token"], "last_sample_token": samples[-1]["token"]}
        self.add(
            "scene", name, name=name, description="", log_token=log["token"], nbr_samples=key_frames, **ends
        )
        for sensor in self.sensors:
            self.add_captures(samples, log["logfile"], *sensor)
        for index, box in enumerate(boxes):
            self.add_instance(samples, (name, index), box)
        self.write_can_bus(name, start, samples[-1]["timestamp"])

    def add_captures(self, samples, logfile, channel, modality, source):
        start, per_sample, captures = samples[0]["timestamp"], _CAPTURES[modality], []
        width = height = 0
        if modality == "camera":
            with Image.open(source) as image:
                width, height = image.size
        for index in range((len(samples) - 1) * per_sample + 1):
            elapsed, is_key_frame = index * _KEY_FRAME_PERIOD // per_sample, index % per_sample == 0
            timestamp, extension = start + elapsed, _EXTENSIONS[modality]
            part = "samples" if is_key_frame else "sweeps"
            name = f"{part}/{channel}/{logfile}__{channel}__{timestamp}.{extension}"
            if source:
                _file(self.folder, name).symlink_to(source.resolve())
            else:
                _file(self.folder, name).write_bytes(_EMPTY_RADAR_CLOUD)
            ego_pose = self.add("ego_pose", name, timestamp=timestamp, **_pose(self.ego_to_global(elapsed)))
            capture = self.add(
                "sample_data",
                name,
                sample_token=samples[-(-index // per_sample)]["token"],  # a sweep belongs to the next sample
                ego_pose_token=ego_pose["token"],
                calibrated_sensor_token=token("calibrated_sensor", channel),
                timestamp=timestamp,
                fileformat=extension[:3],
                is_key_frame=is_key_frame,
                height=height,
                width=width,
                filename=name,
            )
            captures.append(capture)
        _link(captures)

    def add_instance(self, samples, key, box):
        (*centre, length, width, height, yaw), (category, attributes) = box["box"], _LABELS[box["label"]]
        to_ego = _LIDAR_TO_EGO @ _transform(centre, [0, 0, yaw])
        annotations = [
            self.add(
                "sample_annotation",
                (key, index),
                sample_token=sample["token"],
                instance_token=token("instance", key),
                visibility_token="4",
                attribute_tokens=[token("attribute", attributes[self.speed != 0])] if attributes else [],
                **_pose(self.ego_to_global(index * _KEY_FRAME_PERIOD) @ to_ego),
                size=[width, length, height],
                num_lidar_pts=box["num_lidar_pts"],
                num_radar_pts=0,
            )
            for index, sample in enumerate(samples)
        ]
        _link(annotations)
        self.add(
            "instance",
            key,
            category_token=token("category", category),
            nbr_annotations=len(annotations),
            first_annotation_token=annotations[0]["token"],
            last_annotation_token=annotations[-1]["token"],
        )

    def write_can_bus(self, scene, start, end):
        """Converters depend on the order of a pose's keys, which is alphabetical."""
        messages = defaultdict(list)
        for utime in range(start - _CAN_PERIOD, end + 2 * _CAN_PERIOD, _CAN_PERIOD):
            pose = _pose(self.ego_to_global(utime - start))
            messages["pose"].append(
                {
                    "accel": [0.0, 0.0, 9.81],
                    "orientation": pose["rotation"],
                    "pos": pose["translation"],
                    "rotation_rate": [0.0, 0.0, 0.0],
                    "utime": utime,
                    "vel": [float(self.speed), 0.0, 0.0],
                }
            )
            messages["steeranglefeedback"].append({"utime": utime, "value": 0.0})
        for kind, records in messages.items():
            _file(self.folder, f"can_bus/{scene}_{kind}.json").write_text(json.dumps(records))
