"""What stands in the generated street, as painted boxes. The street runs along x; the road is at z = 0."""

import math
import random
from collections.abc import Iterator
from typing import NamedTuple

Box = tuple[float, float, float, float, float, float, float]
Colour = tuple[int, int, int]

_ASPHALT, _PAVING, _GRASS = (84, 88, 96), (176, 172, 164), (104, 148, 84)
_WHITE, _YELLOW = (240, 240, 236), (236, 196, 72)
_GLASS, _TYRE = (150, 180, 200), (28, 28, 32)
_TROUSERS, _SKIN = (48, 52, 64), (214, 168, 136)
_HEADLIGHT, _TAIL_LIGHT = (255, 246, 200), (150, 16, 16)
_WALLS = ((196, 128, 100), (222, 200, 160), (160, 174, 190), (206, 166, 126), (226, 218, 204))
_KERB_LEFT, _KERB_RIGHT, _CENTRE_LINE = 9.0, -5.5, 1.75  # y, metres
_PAVEMENT_WIDTH, _PAVEMENT_HEIGHT = 3.5, 0.1
_JUNCTION = (13.0, 21.0)  # x of the side street's kerbs
_END = 90.0  # the street runs this far both ways


class Solid(NamedTuple):
    box: Box
    colour: Colour


class RoadUser(NamedTuple):
    label: str
    x: float
    y: float
    heading: float  # degrees
    colour: Colour

    @property
    def box(self) -> Box:
        length, width, height = _SIZES[self.label]
        return (self.x, self.y, height / 2, length, width, height, math.radians(self.heading))


_SIZES = {"car": (4.4, 1.9, 1.5), "van": (5.4, 2.1, 2.2), "pedestrian": (0.6, 0.7, 1.8)}

ROAD_USERS = (
    RoadUser("car", 16.5, -1.5, -40, (214, 48, 44)),
    RoadUser("car", 4.0, 6.6, 205, (40, 104, 220)),
    RoadUser("car", 5.0, -4.4, 0, (250, 196, 32)),
    RoadUser("van", 17.5, 8.0, -70, (240, 124, 36)),
    RoadUser("car", -11.0, 1.0, 22, (44, 170, 96)),
    RoadUser("car", -4.5, 6.6, 130, (150, 80, 200)),
    RoadUser("van", -9.0, -4.2, -8, (32, 184, 196)),
    RoadUser("car", -20.0, 7.6, 180, (232, 232, 236)),
    RoadUser("pedestrian", 9.6, 1.9, 90, (90, 190, 250)),
    RoadUser("pedestrian", -1.0, -7.2, 170, (170, 220, 60)),
    RoadUser("pedestrian", 0.5, 11.0, 0, (220, 60, 60)),
)


def street_solids() -> list[Solid]:
    parts = [part for user in ROAD_USERS for part in _parts(user)]
    return [*_ground(), *_markings(), *_buildings(random.Random(7)), *parts]


def _block(x: tuple[float, float], y: tuple[float, float], z: tuple[float, float], colour: Colour) -> Solid:
    """A solid between these bounds, each pair in either order."""
    centre = (sum(x) / 2, sum(y) / 2, sum(z) / 2)
    return Solid((*centre, abs(x[1] - x[0]), abs(y[1] - y[0]), abs(z[1] - z[0]), 0.0), colour)


def _ground() -> Iterator[Solid]:
    yield _block((-500, 500), (-500, 500), (-1, 0), _ASPHALT)
    for kerb, outward in ((_KERB_LEFT, 1), (_KERB_RIGHT, -1)):
        for corner, along in ((_JUNCTION[0], -1), (_JUNCTION[1], 1)):
            x, y = (corner, along * _END), (kerb, outward * _END)
            yield _block(x, y, (0, _PAVEMENT_HEIGHT), _PAVING)
            lawn_x, lawn_y = (x[0] + along * 2.5, x[1]), (y[0] + outward * _PAVEMENT_WIDTH, y[1])
            yield _block(lawn_x, lawn_y, (0, _PAVEMENT_HEIGHT + 0.01), _GRASS)


def _markings() -> Iterator[Solid]:
    def line(x: tuple[float, float], y: float, width: float, colour: Colour) -> Solid:
        return _block(x, (y - width / 2, y + width / 2), (0, 0.005), colour)

    for x in ((-_END, 6.5), (_JUNCTION[1] + 1, _END)):
        yield line(x, _CENTRE_LINE, 0.25, _YELLOW)
    for start in (*range(-62, 6, 5), *range(23, 60, 5)):
        for y in (_CENTRE_LINE - 3.6, _CENTRE_LINE + 3.6):
            yield line((start, start + 2.5), y, 0.2, _WHITE)
    for stripe in range(12):
        yield line((8, 11.5), _KERB_RIGHT + 0.65 + 1.2 * stripe, 0.6, _WHITE)


def _buildings(generator: random.Random) -> Iterator[Solid]:
    for kerb, outward in ((_KERB_LEFT, 1), (_KERB_RIGHT, -1)):
        for start in (*range(-64, 0, 12), *range(26, 80, 12)):
            front = kerb + outward * generator.uniform(7, 10)
            floors = generator.randint(2, 4)
            x, y = (start, start + 10), (front, front + outward * 10)
            yield _block(x, y, (0, 3 * floors + 0.6), generator.choice(_WALLS))
            for floor in range(floors):
                z = (3 * floor + 1.2, 3 * floor + 2.7)
                for left in (start + 1, start + 4, start + 7):
                    yield _block((left, left + 2), (front, front - outward * 0.05), z, _GLASS)


def _parts(user: RoadUser) -> Iterator[Solid]:
    """The solids of one road user, moved from its own axes into the street."""
    build = _pedestrian if user.label == "pedestrian" else _vehicle
    yaw = math.radians(user.heading)
    cos, sin = math.cos(yaw), math.sin(yaw)
    for (x, y, z, length, width, height, _), colour in build(user):
        centre = (user.x + cos * x - sin * y, user.y + sin * x + cos * y, z)
        yield Solid((*centre, length, width, height, yaw), colour)


def _pedestrian(user: RoadUser) -> Iterator[Solid]:
    yield _block((-0.2, 0.0), (0.03, 0.22), (0, 0.85), _TROUSERS)
    yield _block((0.0, 0.2), (-0.22, -0.03), (0, 0.85), _TROUSERS)
    yield _block((-0.2, 0.2), (-0.3, 0.3), (0.85, 1.5), user.colour)
    yield _block((-0.11, 0.11), (-0.1, 0.1), (1.5, 1.75), _SKIN)


def _vehicle(user: RoadUser) -> Iterator[Solid]:
    # The body is 5 cm inside its box, so that its LiDAR returns count as inside.
    length, width, height = _SIZES[user.label]
    nose, side, roof = length / 2 - 0.05, width / 2 - 0.05, height - 0.05
    waist = 0.62 * height
    cabin = (-nose + (0.1 if user.label == "van" else 0.6), nose - 1.2)
    glass = (waist + 0.06, roof - 0.1)
    yield _block((-nose, nose), (-side, side), (0.25, waist), user.colour)
    yield _block(cabin, (-side + 0.1, side - 0.1), (waist, roof), user.colour)
    yield _block((cabin[0] + 0.5, cabin[1] - 0.2), (-side + 0.09, side - 0.09), glass, _GLASS)
    yield _block((cabin[0] - 0.01, cabin[1] + 0.01), (-side + 0.25, side - 0.25), glass, _GLASS)
    for sign in (-1, 1):
        lamp_y, lamp_z = (sign * (side - 0.45), sign * (side - 0.1)), (waist - 0.3, waist - 0.12)
        yield _block((nose, nose + 0.02), lamp_y, lamp_z, _HEADLIGHT)
        yield _block((-nose - 0.02, -nose), lamp_y, lamp_z, _TAIL_LIGHT)
        for axle in (-nose + 0.8, nose - 0.8):
            yield _block(
                (axle - 0.3, axle + 0.3), (sign * (side - 0.2), sign * (side + 0.02)), (0, 0.5), _TYRE
            )
