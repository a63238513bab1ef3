"""Lays the panels out on one page. Lengths are in inches from its top left corner."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from driveops.cli.demo import panels
from driveops.cli.demo.check import Check
from driveops.cli.demo.pipeline import DRIVE_METRES, TURN_DEGREES, Results
from driveops.cli.demo.table import table_rows
from driveops.cli.demo.targets import MAX_CLOSE_UPS
from driveops.cli.frames import Frame

_WIDTH, _HEIGHT, _MARGIN, _GAP = 17.0, 13.1, 0.3, 0.15
_MAP, _CAMERA_HEIGHT = 5.0, 3.45
_COLUMN = (_WIDTH - 2 * _MARGIN + _GAP) / MAX_CLOSE_UPS - _GAP
_STRIP = 1.3  # the height of a camera close-up
_MAPS_TOP, _CROPS_TOP, _KEY_POINTS_TOP = 1.4, 7.3, 10.05
_TABLE_COLUMNS = (0.0, 1.85, 2.7, 3.6, 4.5, 5.6)
_STYLE = {"text.parse_math": False, "text.color": panels.INK, "font.size": 11}


def save_picture(path: Path, title: str, frame: Frame, results: Results, checks: Mapping[str, Check]) -> None:
    with matplotlib.style.context(_STYLE, after_reset=True):
        page = _Page(checks)
        page.text(_MARGIN, 0.5, f"driveops on {title}", size=18, bold=True)
        _draw_overviews(page, frame, results)
        _draw_close_ups(page, frame, results)
        page.figure.savefig(path, dpi=100)


class _Page:
    def __init__(self, checks: Mapping[str, Check]) -> None:
        self.figure = Figure(figsize=(_WIDTH, _HEIGHT), facecolor=panels.PAGE)
        self._checks = checks

    def panel(self, left: float, top: float, width: float, height: float) -> Axes:
        bounds = (left / _WIDTH, 1 - (top + height) / _HEIGHT, width / _WIDTH, height / _HEIGHT)
        axes = self.figure.add_axes(bounds, xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
        return axes

    def text(
        self,
        left: float,
        baseline: float,
        text: str,
        size: int = 11,
        colour: str = panels.INK,
        bold: bool = False,
    ) -> None:
        weight = "bold" if bold else "normal"
        self.figure.text(left / _WIDTH, 1 - baseline / _HEIGHT, text, size=size, color=colour, weight=weight)

    def heading(self, left: float, bottom: float, operator: str, caption: str) -> None:
        passed = self._checks[operator].passed
        name, colour = (operator, panels.OUTLINE) if passed else (f"{operator}: FAILED", panels.FLAG)
        self.text(left, bottom - 0.36, name, size=14, colour=colour, bold=True)
        self.text(left, bottom - 0.12, caption, colour=panels.MUTED)

    def table(self, left: float, top: float) -> None:
        for number, row in enumerate(table_rows(self._checks)):
            colour = panels.INK if number else panels.MUTED
            for offset, cell in zip(_TABLE_COLUMNS, row, strict=True):
                self.text(left + offset, top + 0.245 * (number + 1), cell, size=9, colour=colour)


def _draw_overviews(page: _Page, frame: Frame, results: Results) -> None:
    maps = (
        ("bev_pool", "Camera colours pooled from above, under the boxes", results.view, results.grid),
        (
            "grid_sample_3d",
            f"The same volume after {DRIVE_METRES:g} m ahead and a {TURN_DEGREES:g}° turn right",
            results.moved_view,
            results.moved_grid,
        ),
    )
    left = _MARGIN
    for operator, caption, view, grid in maps:
        page.heading(left, _MAPS_TOP, operator, caption)
        panels.draw_map(page.panel(left, _MAPS_TOP, _MAP, _MAP), view, grid, frame.boxes, results.chosen)
        left += _MAP + _GAP

    caption = f"The cell that holds each box's centre (camera: {frame.cameras[0].name:.20})"
    page.heading(left, _MAPS_TOP, "anchor_response_flags", caption)
    axes = page.panel(left, _MAPS_TOP, _WIDTH - _MARGIN - left, _CAMERA_HEIGHT)
    axes.set_anchor("NW")
    panels.draw_flags(axes, frame.images[0], results.flags)
    page.table(left, _MAPS_TOP + _CAMERA_HEIGHT + 0.05)


def _draw_close_ups(page: _Page, frame: Frame, results: Results) -> None:
    page.heading(
        _MARGIN, _CROPS_TOP - 0.2, "roi_align_rotated", "The numbered boxes cut from the map, facing up"
    )
    caption = "Each box's key points in one camera, and below, what they gathered from all cameras and levels"
    page.heading(_MARGIN, _KEY_POINTS_TOP, "deformable_aggregation", caption)
    if not results.chosen:
        for top in (_CROPS_TOP, _KEY_POINTS_TOP):
            page.text(_MARGIN, top + 0.5, "This frame has no box that is on the map and in a camera's view.")

    for column, index in enumerate(results.chosen):
        left, points = _MARGIN + column * (_COLUMN + _GAP), results.key_points[column]
        page.text(left, _CROPS_TOP - 0.06, f"{column + 1}  {frame.labels[index]:.20}")
        crop = page.panel(left, _CROPS_TOP, _COLUMN, _COLUMN)
        panels.draw_crop(crop, results.crops[column], float(results.crop_sides[column]), frame.boxes[index])
        panels.draw_key_points(page.panel(left, _KEY_POINTS_TOP, _COLUMN, _STRIP), frame, points)
        tiles = page.panel(left, _KEY_POINTS_TOP + _STRIP + _GAP, _COLUMN, _STRIP)
        panels.draw_gathered(tiles, results.gathered[column], points)
