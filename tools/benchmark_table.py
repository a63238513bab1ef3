"""Writes the JSON of `driveops bench --json` into a page, as two tables, each between a pair of markers."""

import argparse
import itertools
import json
import re
from pathlib import Path
from typing import Any

from driveops.cli.bench.variants import WIDE

MARKER = "<!-- make docs writes this table -->"
HEADER = "Operator", "Passes", "driveops", "torch", "`torch.compile`", "Libraries", "Floor", "Scratch"


def table(report: dict[str, Any]) -> str:
    """The models' own workloads, in full."""
    rows = [_cells(row) for row in report["results"] if row["variant"] not in WIDE]
    return _markdown([HEADER, ("---", "---", *["--:"] * 6), *rows])


def grid(report: dict[str, Any]) -> str:
    """The other variants, as the fastest peer's time over ours for each pass."""
    rows = [("Operator", *WIDE), ("---", *["--:"] * len(WIDE))]
    wide = [row for row in report["results"] if row["variant"] in WIDE]
    for operator, results in itertools.groupby(wide, lambda row: row["operator"]):
        ratios: dict[str, list[str]] = {variant: [] for variant in WIDE}
        for row in results:
            ratios[row["variant"]].append(_ratio(min(row["peer_seconds"].values()) / row["seconds"]))
        rows.append((_text(operator), *(", ".join(cell) for cell in ratios.values())))
    return _markdown(rows)


def with_tables(page: str, report: dict[str, Any]) -> str:
    before, _, between, _, after = page.split(MARKER)
    return MARKER.join([before, f"\n\n{table(report)}\n\n", between, f"\n\n{grid(report)}\n\n", after])


def _markdown(rows: list[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    ours = row["seconds"]
    peers = {name: f"{_ms(time)} ({_short(time / ours)}x)" for name, time in row["peer_seconds"].items()}
    return (
        _text(row["operator"] if row["variant"] == "model" else f"{row['operator']}, {row['variant']}"),
        _text(row["passes"]),
        _ms(ours),
        peers.pop("torch", ""),
        peers.pop("torch.compile", ""),
        "; ".join(f"{_text(name)} {cell}" for name, cell in peers.items()),
        f"{_ms(row['floor_seconds'])} ({_short(ours / row['floor_seconds'])}x)",
        f"{row['scratch_bytes'] / row['data_bytes']:.0%}",
    )


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.2g}" if seconds < 1e-3 else _short(seconds * 1e3)


def _ratio(number: float) -> str:
    """Near 1, one decimal would hide which side is ahead."""
    return f"{number:.2f}" if number < 1.1 else _short(number)


def _short(number: float) -> str:
    return f"{number:.{int(number < 20)}f}"


def _text(name: str) -> str:
    return re.sub(r"[^\w ,.-]", lambda match: f"&#{ord(match[0])};", name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("page", type=Path)
    options = parser.parse_args()
    report = json.loads(options.json.read_text(encoding="utf-8"))
    options.page.write_text(with_tables(options.page.read_text(encoding="utf-8"), report), encoding="utf-8")


if __name__ == "__main__":
    main()
