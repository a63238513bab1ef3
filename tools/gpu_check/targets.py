"""The speed targets for an H100, beside the results of `driveops bench --json`.

Peers are judged by wall time, which is what a user gets, and all else by the GPU's own time.
"""

from typing import Any

CORE_OPERATORS = (
    "anchor_response_flags",
    "bev_pool",
    "deformable_aggregation",
    "grid_sample_3d",
    "roi_align_rotated",
)
MIN_TIMES_PEER, MIN_TIMES_PEER_OF_CORE = 1.5, 3
# Forward, at models' sizes with channels first.
MAX_MILLISECONDS = {"bev_pool": 0.35, "deformable_aggregation": 0.06, "roi_align_rotated": 0.25}
# The others whose work is to move their data. The floor counts no sort, search, table or float64 geometry.
STREAMING_OPERATORS = (
    "bev_pool_weighted",
    "border_align",
    "deformable_attention",
    "frustum_pool",
    "geometric_kernel_attention",
    "grid_sample_3d",
    "group_points",
    "interpolate_points",
    "lift_splat",
    "multi_view_sample",
    "roi_align",
    "segment_reduce",
    "sparse_avg_pool",
    "sparse_max_pool",
    "voxel_coords",
    "voxel_reduce",
)
MAX_TIMES_FLOOR = 2
MAX_DETERMINISTIC_SLOWDOWN = 2

_COMPILED = "torch.compile"
_HEADER = "operator", "variant", "passes", "GPU ms", "floor", "determ", "wall ms", "compile", "fastest peer"
_ROW = "{:<38}{:<17}{:<8}{:>8}{:>8}{:>7}{:>9}{:>8}  {:<26}{}"


def target_lines(report: dict[str, Any]) -> list[str]:
    installation, bandwidth = report["installation"], report["ceilings"]["bytes_per_second"]
    left_out = (each for row in report["results"] for each in row.get("peers_left_out", {}).items())
    return [
        f"GPUs: {installation['GPUs']}; torch {installation['torch']}; {bandwidth / 1e9:.0f} GB/s",
        _ROW.format(*_HEADER, "targets"),
        *map(_line, report["results"]),
        *(f"Left out: {peer} ({why})" for peer, why in dict.fromkeys(left_out)),
    ]


def missed_targets(row: dict[str, Any]) -> list[str]:
    operator, seconds = row["operator"], row["seconds"]
    _, compiled, peers = _by_wall_time(row)
    fastest = min(peers, key=peers.__getitem__)
    minimum = MIN_TIMES_PEER_OF_CORE if operator in CORE_OPERATORS else MIN_TIMES_PEER
    met = {
        f"{minimum}x {fastest}": peers[fastest] >= minimum,
        f"ahead of {_COMPILED}": compiled is None or compiled > 1,
        "deterministic": (row["deterministic_seconds"] or 0) <= MAX_DETERMINISTIC_SLOWDOWN * seconds,
    }
    if row["variant"] != "channels-last":
        if operator in MAX_MILLISECONDS and row["passes"] == "forward":
            met[f"{MAX_MILLISECONDS[operator]} ms"] = seconds * 1e3 <= MAX_MILLISECONDS[operator]
        if operator in STREAMING_OPERATORS:
            met[f"{MAX_TIMES_FLOOR}x the floor"] = seconds <= MAX_TIMES_FLOOR * row["floor_seconds"]
    return [target for target, holds in met.items() if not holds]


def _by_wall_time(row: dict[str, Any]) -> tuple[float, float | None, dict[str, float]]:
    """Our seconds, and over those torch.compile's and each other peer's. The CPU's only time is wall time."""
    ours = row.get("wall_seconds") or row["seconds"]
    ratios = {
        peer: time / ours for peer, time in (row.get("peer_wall_seconds") or row["peer_seconds"]).items()
    }
    return ours, ratios.pop(_COMPILED, None), ratios


def _line(row: dict[str, Any]) -> str:
    wall, compiled, peers = _by_wall_time(row)
    fastest, missed = min(peers, key=peers.__getitem__), missed_targets(row)
    return _ROW.format(
        row["operator"],
        row["variant"],
        row["passes"],
        f"{row['seconds'] * 1e3:.3f}",
        f"{row['floor_seconds'] * 1e3:.3f}",
        f"{row['deterministic_seconds'] / row['seconds']:.1f}x" if row["deterministic_seconds"] else "-",
        f"{wall * 1e3:.3f}",
        f"{compiled:.1f}x" if compiled else "-",
        f"{peers[fastest]:.1f}x {fastest}",
        f"MISSED {', '.join(missed)}" if missed else "met",
    )
