"""The speed targets for an H100, beside the results of `driveops bench --json`."""

from typing import Any

# By operator and passes, for models' sizes with channels first.
MOST_MILLISECONDS = {
    ("bev_pool", "forward"): 0.35,
    ("deformable_aggregation", "forward"): 0.06,
    ("roi_align_rotated", "forward"): 0.25,
}
LEAST_TIMES_TORCH = {
    ("bev_pool", "forward"): 3,
    ("deformable_aggregation", "forward"): 20,
    ("deformable_aggregation", "both"): 20,
    ("grid_sample_3d", "forward"): 2,
    ("grid_sample_3d", "both"): 2,
}
MOST_TIMES_FLOOR = 2  # for an operator with no target above
MOST_DETERMINISTIC_SLOWDOWN = 2

_ROW = "{:<38}{:<17}{:<8}{:>8}{:>8}{:>7}{:>8}{:>7}  {}"


def target_lines(report: dict[str, Any]) -> list[str]:
    installation, bandwidth = report["installation"], report["ceilings"]["bytes_per_second"]
    return [
        f"GPUs: {installation['GPUs']}; torch {installation['torch']}; {bandwidth / 1e9:.0f} GB/s",
        _ROW.format("operator", "variant", "passes", "ms", "floor", "torch", "compile", "determ", "targets"),
        *map(_line, report["results"]),
    ]


def missed_targets(row: dict[str, Any]) -> list[str]:
    key, seconds, peers = (row["operator"], row["passes"]), row["seconds"], row["peer_seconds"]
    met = {f"ahead of {peer}": time > seconds for peer, time in peers.items()}
    met["deterministic"] = (row["deterministic_seconds"] or 0) <= MOST_DETERMINISTIC_SLOWDOWN * seconds
    if row["variant"] != "channels-last":
        if key in MOST_MILLISECONDS:
            met[f"{MOST_MILLISECONDS[key]} ms"] = seconds * 1e3 <= MOST_MILLISECONDS[key]
        if key in LEAST_TIMES_TORCH:
            met[f"{LEAST_TIMES_TORCH[key]}x torch"] = peers["torch"] >= LEAST_TIMES_TORCH[key] * seconds
        if all(operator != row["operator"] for operator, _ in MOST_MILLISECONDS | LEAST_TIMES_TORCH):
            met[f"{MOST_TIMES_FLOOR}x the floor"] = seconds <= MOST_TIMES_FLOOR * row["floor_seconds"]
    return [target for target, holds in met.items() if not holds]


def _line(row: dict[str, Any]) -> str:
    others = (*map(row["peer_seconds"].get, ("torch", "torch.compile")), row["deterministic_seconds"])
    missed = missed_targets(row)
    return _ROW.format(
        row["operator"],
        row["variant"],
        row["passes"],
        f"{row['seconds'] * 1e3:.3f}",
        f"{row['floor_seconds'] * 1e3:.3f}",
        *(f"{time / row['seconds']:.1f}x" if time else "-" for time in others),
        f"MISSED {', '.join(missed)}" if missed else "met",
    )
