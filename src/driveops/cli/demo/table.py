"""The table of times and errors."""

from collections.abc import Mapping

from driveops.cli.demo.check import BORDER_MARGIN, TOLERANCE, Check

_HEADER = ("operator", "forward", "backward", "value error", "gradient error", "result")
_ROW = "{:<24}{:>10}{:>11}{:>13}{:>16}  {}"


def format_table(checks: Mapping[str, Check]) -> str:
    lines = [_ROW.format(*row) for row in table_rows(checks)]
    share = max(check.ambiguous_share for check in checks.values())
    lines += [
        "",
        "An error is the largest difference from the float64 reference, over the reference's largest",
        f"magnitude. The tolerance is {TOLERANCE:.0e}. Position gradients jump at pixel borders,",
        f"so those within {BORDER_MARGIN:.0e} pixels of one are left out ({share:.2%} at most).",
    ]
    return "\n".join(lines)


def table_rows(checks: Mapping[str, Check]) -> list[tuple[str, ...]]:
    """The header, then one row an operator."""
    return [_HEADER, *(_row(name, check) for name, check in checks.items())]


def _row(name: str, check: Check) -> tuple[str, ...]:
    return (
        name,
        _milliseconds(check.forward_seconds),
        _milliseconds(check.backward_seconds),
        _error(check.value_error),
        _error(check.gradient_error),
        "ok" if check.passed else "FAILED",
    )


def _milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e3:.2f} ms"


def _error(error: float | None) -> str:
    return "-" if error is None else "0" if error == 0 else f"{error:.1e}"
