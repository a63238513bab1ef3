"""Draws the JSON of `driveops bench --json` as an SVG: the fastest peer's time over ours, on a log axis."""

import argparse
import itertools
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from driveops_testing.workloads.variants import WIDE

PASSES = {"forward": ("Forward", "#1f6fb2"), "both": ("With backward", "#e08a1e")}
WIDTH, LEFT, RIGHT, TOP, BOTTOM = 900, 310, 130, 96, 30
BAR_HEIGHT, PADDING = 12, 3
INK, FAINT_INK = "#1f2328", "#59636e"


class Bar(NamedTuple):
    workload: str
    passes: str
    peer: str
    ratio: float


def read_bars(report: dict[str, Any]) -> list[Bar]:
    if report.get("format_version") != 1:
        raise ValueError(f"format_version must be 1, got {report.get('format_version')}")
    bars = []
    for row in report["results"]:
        if row["variant"] in WIDE or not row["peer_seconds"]:
            continue
        peer = min(row["peer_seconds"], key=row["peer_seconds"].get)
        workload = row["operator"] if row["variant"] == "model" else f"{row['operator']}, {row['variant']}"
        bars.append(Bar(workload, row["passes"], peer, row["peer_seconds"][peer] / row["seconds"]))
    if not bars:
        raise ValueError("no result has both a peer and a model's size")
    return bars


def draw(report: dict[str, Any]) -> str:
    bars = read_bars(report)
    groups = [list(group) for _, group in itertools.groupby(bars, lambda bar: bar.workload)]
    groups.sort(key=lambda group: -group[0].ratio)
    lowest = min(0, math.floor(math.log10(min(bar.ratio for bar in bars))))
    highest = max(1, math.ceil(math.log10(max(bar.ratio for bar in bars))))

    def x_of(ratio: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * (math.log10(ratio) - lowest) / (highest - lowest)

    tops = list(
        itertools.accumulate((len(group) * BAR_HEIGHT + 2 * PADDING for group in groups), initial=TOP)
    )
    size = {"width": str(WIDTH), "height": str(tops[-1] + BOTTOM)}
    svg = Element(
        "svg", size, xmlns="http://www.w3.org/2000/svg", viewBox="0 0 {width} {height}".format(**size)
    )
    svg.attrib |= {"font-family": "Helvetica, Arial, sans-serif", "font-size": "12", "fill": INK}
    _add(svg, "rect", fill="white", **size)  # also on a dark page
    _draw_heading(svg, report)
    for top, bottom in list(itertools.pairwise(tops))[::2]:
        _add(svg, "rect", y=top, width=WIDTH, height=bottom - top, fill="#f4f6f8")
    for power in range(lowest, highest + 1):
        x = x_of(10**power)
        _add(svg, "line", x1=x, x2=x, y1=TOP, y2=tops[-1], stroke="#d1d9e0" if power else INK)
        for y in TOP - 6, tops[-1] + 16:
            _add(svg, "text", f"{10**power:g}x", x=x, y=y, text_anchor="middle")
    for group, top in zip(groups, tops, strict=False):
        _draw_group(svg, group, top + PADDING, x_of)
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"


def _draw_heading(svg: Element, report: dict[str, Any]) -> None:
    installation = report["installation"]
    facts = (
        ("machine", "instruction set", "threads", "torch") if report["device"] == "cpu" else ("GPUs", "torch")
    )
    setting = "; ".join(f"{fact}: {installation[fact]}" for fact in facts)
    _add(svg, "text", "The fastest peer's time over driveops's", x=12, y=26, font_size=17, font_weight="bold")
    _add(svg, "text", setting, x=12, y=46, fill=FAINT_INK)
    for x, (label, colour) in zip((12, 100), PASSES.values(), strict=True):
        _add(svg, "rect", x=x, y=60, width=10, height=10, fill=colour)
        _add(svg, "text", label, x=x + 15, y=69)


def _draw_group(svg: Element, group: list[Bar], top: int, x_of: Callable[[float], float]) -> None:
    middle = top + len(group) * BAR_HEIGHT / 2
    _add(svg, "text", group[0].workload, x=LEFT - 8, y=middle + 4, text_anchor="end")
    for index, bar in enumerate(group):
        y = top + index * BAR_HEIGHT
        start, end = sorted((x_of(1), x_of(bar.ratio)))
        _add(
            svg,
            "rect",
            x=start,
            y=y + 1,
            width=end - start,
            height=BAR_HEIGHT - 2,
            fill=PASSES[bar.passes][1],
        )
        digits = 2 if bar.ratio < 1 else 1 if bar.ratio < 10 else 0
        _add(svg, "text", f"{bar.ratio:.{digits}f}x {bar.peer}", x=end + 4, y=y + 9.5, font_size=10)


def _add(svg: Element, tag: str, text: str = "", **attributes: float | str) -> None:
    element = ElementTree.SubElement(svg, tag)
    for name, value in attributes.items():
        element.set(
            name.replace("_", "-"), value if isinstance(value, str) else f"{value:.1f}".removesuffix(".0")
        )
    # ElementTree escapes markup, but XML has no way to write most control characters.
    element.text = "".join(character if character.isprintable() else " " for character in text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    try:
        chart = draw(json.loads(options.json.read_text(encoding="utf-8")))
    except (OSError, ValueError) as error:
        parser.error(f"{options.json}: {error}")
    options.svg.write_text(chart, encoding="utf-8")


if __name__ == "__main__":
    main()
