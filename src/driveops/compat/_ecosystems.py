"""Finds the records, and chooses among them by name."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path

from driveops.compat._record import Ecosystem


def discover() -> dict[str, Ecosystem]:
    """All of them, sorted by name."""
    roots = map(Path, sys.modules["driveops.compat"].__path__)
    folders = {record.parent.name for root in roots for record in root.glob("*/record.py")}
    records = [importlib.import_module(f"driveops.compat.{folder}.record").ECOSYSTEM for folder in folders]
    return {record.name: record for record in sorted(records, key=lambda record: record.name)}


def choose(names: Iterable[str] | None) -> list[Ecosystem]:
    """Those of these names, or all for None, and those that they require."""
    known = discover()
    pending, chosen = list(known if names is None else names), set()
    while pending:
        name = pending.pop()
        if name not in known:
            raise ValueError(f"there is no ecosystem named {name!r}. The names are {', '.join(known)}")
        if name not in chosen:
            chosen.add(name)
            pending += known[name].requires
    return [record for name, record in known.items() if name in chosen]
