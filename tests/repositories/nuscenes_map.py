"""One straight road with a junction, in the format of nuScenes' map expansion."""

import hashlib
import itertools
import json

import numpy as np
from PIL import Image, ImageDraw

LOCATIONS = ("singapore-onenorth", "boston-seaport", "singapore-queenstown", "singapore-hollandvillage")
HEADING = 0.3  # of the road, in radians. It is oblique, so that a forgotten rotation shows

_ORIGIN, _CANVAS, _PIXELS_PER_METRE = np.array([100.0, 100.0]), (240, 200), 10
# In metres ahead of the origin, and to its left. The first two lanes lead ahead and the others back.
_STRETCHES = ((-80, 16), (16, 26), (26, 120))
_JUNCTION = 1
_LANE_EDGES = (-5.25, -1.75, 1.75, 5.25, 8.75)
_RIGHT, _MIDDLE, _LEFT = _LANE_EDGES[::2]
_LAYERS = (
    *("node", "line", "polygon", "drivable_area", "road_segment", "road_block", "lane", "lane_connector"),
    *(
        "ped_crossing",
        "walkway",
        "stop_line",
        "carpark_area",
        "road_divider",
        "lane_divider",
        "traffic_light",
    ),
)


def token(*parts):
    return hashlib.sha256("/".join(map(str, parts)).encode()).hexdigest()[:32]


def on_road(ahead, left=0.0):
    """The global x and y."""
    cos, sin = np.cos(HEADING), np.sin(HEADING)
    return (_ORIGIN + np.array([ahead * cos - left * sin, ahead * sin + left * cos])).tolist()


def mask_file(location):
    return f"maps/{token('map', location)}.png"


def write_maps(folder):
    """Every location gets the same road."""
    (folder / "maps/expansion").mkdir(parents=True)
    expansion, mask = json.dumps(_Road().layers), Image.new("L", [_PIXELS_PER_METRE * n for n in _CANVAS])
    outline = [on_road(*corner) for corner in _corners(_STRETCHES[0][0], _STRETCHES[-1][1], _RIGHT, _LEFT)]
    pixels = [(x * _PIXELS_PER_METRE, (_CANVAS[1] - y) * _PIXELS_PER_METRE) for x, y in outline]
    ImageDraw.Draw(mask).polygon(pixels, fill=255)
    for location in LOCATIONS:
        (folder / f"maps/expansion/{location}.json").write_text(expansion)
        mask.save(folder / mask_file(location))


def _corners(start, end, right, left):
    return [(start, right), (end, right), (end, left), (start, left)]


class _Road:
    def __init__(self):
        self.layers = {"version": "1.3", "canvas_edge": _CANVAS, "arcline_path_3": {}, "connectivity": {}}
        self.layers |= {layer: [] for layer in _LAYERS}
        whole = _STRETCHES[0][0], _STRETCHES[-1][1]
        area = self.add("drivable_area", polygon_tokens=[self.rectangle(*whole, _RIGHT, _LEFT)])
        segments = [self.add_stretch(index, area) for index in range(len(_STRETCHES))]
        for lane in range(len(_LANE_EDGES) - 1):
            self.add_lane(*_LANE_EDGES[lane : lane + 2])
        crossing = self.add_area("ped_crossing", 11, 15, _RIGHT, _LEFT, road_segment_token=segments[0])
        cues = {"ped_crossing_tokens": [crossing], "traffic_light_tokens": [], "road_block_token": ""}
        self.add_area("stop_line", 9, 10, _RIGHT, _MIDDLE, stop_line_type="PED_CROSSING", **cues)
        self.add_area("walkway", *whole, _RIGHT - 3, _RIGHT)
        self.add_area("walkway", *whole, _LEFT, _LEFT + 3)
        self.add_area(
            "carpark_area", -25, -10, _RIGHT - 9, _RIGHT - 3, orientation=HEADING, road_block_token=""
        )

    def add(self, layer, **fields):
        self.layers[layer].append({"token": token(layer, len(self.layers[layer])), **fields})
        return self.layers[layer][-1]["token"]

    def nodes(self, places):
        return [self.add("node", x=x, y=y) for x, y in itertools.starmap(on_road, places)]

    def line(self, *places):
        return self.add("line", node_tokens=self.nodes(places))

    def rectangle(self, *bounds):
        return self.add("polygon", exterior_node_tokens=self.nodes(_corners(*bounds)), holes=[])

    def add_area(self, layer, *bounds, **fields):
        return self.add(layer, polygon_token=self.rectangle(*bounds), **fields)

    def edges(self, start, end, right, left):
        return {
            "from_edge_line_token": self.line((start, right), (start, left)),
            "to_edge_line_token": self.line((end, right), (end, left)),
        }

    def add_stretch(self, index, area):
        (start, end), junction = _STRETCHES[index], index == _JUNCTION
        fields = {"is_intersection": junction, "drivable_area_token": area}
        segment = self.add_area("road_segment", start, end, _RIGHT, _LEFT, **fields)
        if not junction:
            for bounds in ((start, end, _RIGHT, _MIDDLE), (end, start, _LEFT, _MIDDLE)):
                self.add_area("road_block", *bounds, road_segment_token=segment, **self.edges(*bounds))
            middle = self.line((start, _MIDDLE), (end, _MIDDLE))
            self.add("road_divider", line_token=middle, road_segment_token=segment)
            for left in _LANE_EDGES[1::2]:
                self.add(
                    "lane_divider", line_token=self.line((start, left), (end, left)), lane_divider_segments=[]
                )
        return segment

    def add_lane(self, right, left):
        """A lane, a connector across the junction and another lane, linked in the order of travel."""
        leads_ahead, chain = left <= _MIDDLE, []
        stretches = _STRETCHES if leads_ahead else [stretch[::-1] for stretch in _STRETCHES[::-1]]
        heading, centre = HEADING if leads_ahead else HEADING - np.pi, (right + left) / 2
        for index, (start, end) in enumerate(stretches):
            bounds = start, end, right, left
            if index == _JUNCTION:
                chain.append(self.add_area("lane_connector", *bounds))
            else:
                dividers = {"left_lane_divider_segments": [], "right_lane_divider_segments": []}
                chain.append(
                    self.add_area("lane", *bounds, lane_type="CAR", **self.edges(*bounds), **dividers)
                )
            path = {
                "start_pose": [*on_road(start, centre), heading],
                "end_pose": [*on_road(end, centre), heading],
                "shape": "LSL",
                "radius": 999.999,
                "segment_length": [0.0, float(abs(end - start)), 0.0],
            }
            self.layers["arcline_path_3"][chain[-1]] = [path]
        for index, lane in enumerate(chain):
            links = {"incoming": chain[:index][-1:], "outgoing": chain[index + 1 : index + 2]}
            self.layers["connectivity"][lane] = links
