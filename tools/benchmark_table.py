"""Writes the JSON of `driveops bench --json` into pages, as the tables that their markers name."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

# The README's rows, as (operator, variant): each family's best-known operators.
HEADLINES = (
    ("bev_pool", "model"),
    ("lift_splat", "model"),
    ("deformable_aggregation", "model"),
    ("deformable_attention", "model"),
    ("deform_conv2d", "model"),
    ("grid_sample_3d", "model"),
    ("roi_align_rotated", "model"),
    ("box_iou_rotated", "model"),
    ("nms_rotated", "model"),
    ("voxelize", "pillars"),
    ("furthest_point_sample", "model"),
    ("knn", "model"),
    ("sparse_conv", "centerpoint"),
)

Report = dict[str, Any]
Row = dict[str, Any]


def summary(report: Report) -> str:
    """The speed-up over the fastest peer of each pass, with that peer's name."""
    cells = {(row["operator"], row["variant"], row["passes"]): _speed_up(row) for row in report["results"]}
    rows = [(_workload(*key), cells[(*key, "forward")], cells.get((*key, "both"), "")) for key in HEADLINES]
    return _markdown([("Operator", "Forward", "Forward and backward"), ("---",) * 3, *rows])


def results(report: Report) -> str:
    """Every time, in milliseconds."""
    header = "Operator", "Passes", "driveops", "torch", "`torch.compile`", "Libraries", "Roofline", "Scratch"
    return _markdown([header, ("---", "---", *["--:"] * 6), *map(_cells, report["results"])])


def workloads(report: Report) -> str:
    """The sizes of each workload."""
    sizes = {
        _workload(row["operator"], row["variant"]): _text(row["description"]) for row in report["results"]
    }
    return _markdown([("Operator", "Workload"), ("---", "---"), *sizes.items()])


TABLES = {table.__name__: table for table in (summary, results, workloads)}


def with_tables(page: str, report: Report) -> str:
    """Replaces what stands between `<!-- make docs: TABLE -->` and `<!-- end -->`."""
    return re.sub(
        r"(?s)(<!-- make docs: (\w+) -->).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n\n{TABLES[match[2]](report)}\n\n{match[3]}",
        page,
    )


def _markdown(rows: list[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _workload(operator: str, variant: str) -> str:
    return _text(operator if variant == "model" else f"{operator}, {variant}")


def _speed_up(row: Row) -> str:
    peer = min(row["peer_seconds"], key=row["peer_seconds"].get)
    return f"{_ratio(row['peer_seconds'][peer] / row['seconds'])} vs {_text(peer)}"


def _cells(row: Row) -> tuple[str, ...]:
    ours, floor = row["seconds"], row["floor_seconds"]
    peers = {name: f"{_ms(time)} ({_ratio(time / ours)})" for name, time in row["peer_seconds"].items()}
    return (
        _workload(row["operator"], row["variant"]),
        _text(row["passes"]),
        _ms(ours),
        peers.pop("torch", ""),
        peers.pop("torch.compile", ""),
        "; ".join(f"{_text(name)} {cell}" for name, cell in peers.items()),
        f"{_ms(floor)} ({_ratio(ours / floor)})" if row.get("has_floor", True) else "",
        f"{row['scratch_bytes'] / row['data_bytes']:.0%}",
    )


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.2g}" if seconds < 1e-3 else _short(seconds * 1e3)


def _ratio(number: float) -> str:
    """Near 1, one decimal would hide which side is ahead."""
    return f"{number:.2f}x" if number < 1.1 else f"{_short(number)}x"


def _short(number: float) -> str:
    return f"{number:.{int(number < 20)}f}"


def _text(name: str) -> str:
    return re.sub(r"[^\w ,.%\[\]-]", lambda match: f"&#{ord(match[0])};", name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("pages", type=Path, nargs="+", metavar="page")
    options = parser.parse_args()
    report = json.loads(options.json.read_text(encoding="utf-8"))
    for page in options.pages:
        page.write_text(with_tables(page.read_text(encoding="utf-8"), report), encoding="utf-8")


if __name__ == "__main__":
    main()
