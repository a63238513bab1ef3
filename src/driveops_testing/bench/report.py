"""The benchmark's results as JSON and as a table."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from driveops.cli.info import describe_installation
from driveops_testing.bench.floor import WITHOUT_FLOOR, Ceilings
from driveops_testing.bench.measure import Measurement

FORMAT_VERSION = 1

_TWO_TIMES = (
    "GPU is the time between two device events. Wall is that of calls in a row, with the host's work."
)


@dataclass(frozen=True)
class Result:
    operator: str
    variant: str
    description: str
    measurement: Measurement


def as_json(results: Sequence[Result], device_type: str, ceilings: Ceilings) -> dict[str, Any]:
    rows = [asdict(result) for result in results]
    for row in rows:
        row.update(row.pop("measurement"), has_floor=row["operator"] not in WITHOUT_FLOOR)
    return {
        "format_version": FORMAT_VERSION,
        "installation": describe_installation(),
        "device": device_type,
        "ceilings": asdict(ceilings),
        "results": rows,
    }


def as_table(results: Sequence[Result], ceilings: Ceilings) -> str:
    peers = list(dict.fromkeys(name for result in results for name in _other_seconds(result.measurement)))
    on_gpu = any(result.measurement.wall_seconds for result in results)
    names = ["operator", "variant", "passes", *["time"] * on_gpu]
    rows = [[*names, "driveops", *peers, "floor", "scratch"]]
    rows += [row for result in results for row in _rows(result, peers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if index < len(names) else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
    legend = (
        "Median milliseconds; in brackets, that time over ours.\n"
        "Scratch is a share of inputs plus outputs.\n"
        f"The floor is for {ceilings.bytes_per_second / 1e9:.0f} GB/s and "
        f"{ceilings.operations_per_second / 1e9:.0f} GFLOP/s, as measured in this run. "
        "Sorts and searches have none."
    )
    memory = [_memory_line(result) for result in results if result.measurement.peer_scratch_bytes]
    return "\n".join([*lines, "", *_left_out_lines(results), *memory, *[_TWO_TIMES] * on_gpu, legend])


def _left_out_lines(results: Sequence[Result]) -> list[str]:
    operators: dict[tuple[str, str], dict[str, None]] = {}
    for result in results:
        for peer_and_reason in result.measurement.peers_left_out.items():
            operators.setdefault(peer_and_reason, {})[result.operator] = None
    return [f"Left out of {', '.join(names)}: {peer} ({why})." for (peer, why), names in operators.items()]


def _memory_line(result: Result) -> str:
    row = result.measurement
    sizes = {"driveops": row.scratch_bytes} | row.peer_scratch_bytes
    listed = ", ".join(f"{name} {size / 1e6:.1f}" for name, size in sizes.items())
    return f"MB of scratch for {result.operator}, {result.variant}, {row.passes}: {listed}."


def _other_seconds(row: Measurement) -> dict[str, float]:
    return (
        {"deterministic": row.deterministic_seconds} if row.deterministic_seconds else {}
    ) | row.peer_seconds


def _rows(result: Result, peers: Sequence[str]) -> list[list[str]]:
    row = result.measurement
    names = [result.operator, result.variant, row.passes]
    times = _times(row.seconds, _other_seconds(row), peers)
    floor = "-" if result.operator in WITHOUT_FLOOR else _ms(row.floor_seconds)
    limits = [floor, f"{row.scratch_bytes / row.data_bytes:.0%}"]
    if row.wall_seconds is None:
        return [[*names, *times, *limits]]
    wall = _times(row.wall_seconds, row.peer_wall_seconds, peers)
    return [[*names, "GPU", *times, *limits], [*names, "wall", *wall, "", ""]]


def _times(ours: float, others: Mapping[str, float], peers: Sequence[str]) -> list[str]:
    beside = {name: f"{_ms(time)} ({time / ours:.1f}x)" for name, time in others.items()}
    return [_ms(ours), *(beside.get(name, "-") for name in peers)]


def _ms(seconds: float) -> str:
    milliseconds = seconds * 1e3
    return f"{milliseconds:.{0 if milliseconds >= 100 else 1 if milliseconds >= 1 else 3}f}"
