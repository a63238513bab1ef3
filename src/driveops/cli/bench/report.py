"""The benchmark's results as JSON and as a table."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from driveops.cli.bench.floor import Ceilings
from driveops.cli.bench.measure import Measurement
from driveops.cli.info import describe_installation

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Result:
    operator: str
    variant: str
    description: str
    measurement: Measurement


def as_json(results: Sequence[Result], device_type: str, ceilings: Ceilings) -> dict[str, Any]:
    rows = [asdict(result) for result in results]
    for row in rows:
        row.update(row.pop("measurement"))
    return {
        "format_version": FORMAT_VERSION,
        "installation": describe_installation(),
        "device": device_type,
        "ceilings": asdict(ceilings),
        "results": rows,
    }


def as_table(results: Sequence[Result], ceilings: Ceilings) -> str:
    peers = list(dict.fromkeys(name for result in results for name in _other_seconds(result.measurement)))
    header = ["operator", "variant", "passes", "driveops", *peers, "floor", "scratch"]
    rows = [header, *(_cells(result, peers) for result in results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if index < 3 else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
    legend = (
        "Median milliseconds; in brackets, that time over ours.\n"
        "Scratch is a share of inputs plus outputs.\n"
        f"The floor is for {ceilings.bytes_per_second / 1e9:.0f} GB/s and "
        f"{ceilings.operations_per_second / 1e9:.0f} GFLOP/s, as measured in this run."
    )
    memory = [_memory_line(result) for result in results if result.measurement.peer_scratch_bytes]
    return "\n".join([*lines, "", *memory, legend])


def _memory_line(result: Result) -> str:
    row = result.measurement
    sizes = {"driveops": row.scratch_bytes} | row.peer_scratch_bytes
    listed = ", ".join(f"{name} {size / 1e6:.1f}" for name, size in sizes.items())
    return f"MB of scratch for {result.operator}, {result.variant}, {row.passes}: {listed}."


def _other_seconds(row: Measurement) -> dict[str, float]:
    return (
        {"deterministic": row.deterministic_seconds} if row.deterministic_seconds else {}
    ) | row.peer_seconds


def _cells(result: Result, peers: Sequence[str]) -> list[str]:
    row = result.measurement
    beside = {name: f"{_ms(time)} ({time / row.seconds:.1f}x)" for name, time in _other_seconds(row).items()}
    return [
        result.operator,
        result.variant,
        row.passes,
        _ms(row.seconds),
        *(beside.get(name, "-") for name in peers),
        _ms(row.floor_seconds),
        f"{row.scratch_bytes / row.data_bytes:.0%}",
    ]


def _ms(seconds: float) -> str:
    milliseconds = seconds * 1e3
    return f"{milliseconds:.{0 if milliseconds >= 100 else 1 if milliseconds >= 1 else 3}f}"
