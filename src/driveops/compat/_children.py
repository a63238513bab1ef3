"""Passes the chosen ecosystems to child processes, where `_startup/sitecustomize.py` reads them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from driveops.compat._notices import join_job
from driveops.compat._record import Ecosystem

CHOICE = "DRIVEOPS_COMPAT_CHOICE"  # the ecosystems' names
TRIGGERS = "DRIVEOPS_COMPAT_TRIGGERS"  # the imports at which a child installs them
FORCED = "DRIVEOPS_COMPAT_FORCED"  # the packages whose stand-ins answer every import
REPORT = "DRIVEOPS_COMPAT_REPORT"  # set if the report is to be printed at exit


def inherited_choice() -> list[str]:
    return os.environ.get(CHOICE, "").split()


def forced_packages() -> list[str]:
    return os.environ.get(FORCED, "").split()


def reach_child_processes(ecosystems: Sequence[Ecosystem], force: Sequence[str]) -> None:
    known = [package.name for ecosystem in ecosystems for package in ecosystem.packages]
    if unknown := [name for name in force if name not in known]:
        raise ValueError(
            f"there is no stand-in named {unknown[0]!r} to force. The chosen ecosystems have "
            f"{', '.join(known) or 'none'}"
        )
    os.environ[FORCED] = " ".join(sorted({*forced_packages(), *force}))
    startup = str(Path(__file__).with_name("_startup"))
    path = os.environ.get("PYTHONPATH")
    folders = path.split(os.pathsep) if path else []  # an empty entry would mean "."
    others = [folder for folder in folders if folder != startup]
    os.environ["PYTHONPATH"] = os.pathsep.join([startup, *others])
    os.environ[CHOICE] = " ".join(ecosystem.name for ecosystem in ecosystems)
    os.environ[TRIGGERS] = " ".join(sorted(set(_triggers(ecosystems))))
    join_job()


def _triggers(ecosystems: Sequence[Ecosystem]) -> Iterator[str]:
    """Each is `module`, `.end.of.a.name` or `package=condition`."""
    conditions = {package.name: package.condition for each in ecosystems for package in each.packages}
    forced = forced_packages()
    yield from (name if name in forced else f"{name}={condition}" for name, condition in conditions.items())
    for ecosystem in ecosystems:
        yield from (f".{extension.name}" for extension in ecosystem.extensions)
        yield from (patch.trigger for patch in ecosystem.patches if patch.trigger not in conditions)
