"""Writes the JSON of `driveops bench --json` into a page, as the table between its two markers."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

MARKER = "<!-- make docs writes this table -->"
HEADER = "Operator", "Passes", "driveops", "torch", "`torch.compile`", "Libraries", "Floor", "Scratch"


def table(report: dict[str, Any]) -> str:
    rows = [HEADER, ("---", "---", *["--:"] * 6), *map(_cells, report["results"])]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def with_table(page: str, report: dict[str, Any]) -> str:
    before, _, after = page.split(MARKER)
    return f"{before}{MARKER}\n\n{table(report)}\n\n{MARKER}{after}"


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
    options.page.write_text(with_table(options.page.read_text(encoding="utf-8"), report), encoding="utf-8")


if __name__ == "__main__":
    main()
