"""What a program here would find of the stacks. No library is imported, since some would fail."""

import importlib.metadata
import importlib.util
from collections.abc import Sequence
from pathlib import Path

from driveops.cli.stacks.table import SHARED_FOLDERS, STACKS, Library, Stack
from driveops.compat._common.source_version import source_version

UNKNOWN = "of unknown version"


def found_folder(module: str) -> Path | None:
    spec = importlib.util.find_spec(module)
    return Path(spec.origin).parent if spec and spec.origin else None


def is_checkout(module: str) -> bool:
    """Also if pip has linked to it."""
    return (folder := found_folder(module)) is not None and not folder.parent.name.endswith("-packages")


def found_version(module: str) -> str | None:
    """From the source, since a checkout on the path has no metadata, and hides an installed release."""
    if (folder := found_folder(module)) is None:
        return None
    return source_version(folder) or UNKNOWN


def is_served(library: Library) -> bool:
    return (found_version(library.module) or "").startswith(library.served)


def obstacles(stack: Stack) -> list[Library]:
    """Its libraries that are here in another version. A fork that states none is left to try."""
    return [
        each
        for each in stack.libraries
        if found_version(each.module) not in (None, UNKNOWN) and not is_served(each)
    ]


def absent_libraries(stack: Stack) -> list[Library]:
    return [each for each in stack.libraries if each.release and found_version(each.module) is None]


def absent(requirements: str) -> list[str]:
    return [each for each in requirements.split() if not _is_installed(each.partition("==")[0])]


def unmet_pins(requirements: str) -> list[str]:
    """Those that are installed in another version, which is left as it is."""
    pins = (each.partition("==") for each in requirements.split() if "==" in each)
    return [
        f"{name}=={pin}"
        for name, _, pin in pins
        if any(importlib.metadata.distributions(name=name)) and importlib.metadata.version(name) != pin
    ]


def _is_installed(distribution: str) -> bool:
    if distribution in SHARED_FOLDERS:
        return importlib.util.find_spec(SHARED_FOLDERS[distribution]) is not None
    return any(importlib.metadata.distributions(name=distribution))


def stacks_in_use() -> list[str]:
    """Of stacks that share libraries, the one that fits those here: by mmdet3d, or else by mmcv's major."""

    def fit(name: str) -> tuple[bool, bool]:
        first, last = STACKS[name].libraries[0], STACKS[name].libraries[-1]
        return is_served(last), (found_version(first.module) or "")[:2] == first.served[0][:2]

    rivals: dict[str, list[str]] = {}
    for name, stack in STACKS.items():
        if any(found_version(library.module) for library in stack.libraries):
            rivals.setdefault(stack.libraries[-1].module, []).append(name)
    return [max(names, key=fit) for names in rivals.values()]


def removal(libraries: Sequence[Library]) -> str:
    """What the user must do, so that these are no longer found."""
    checkouts = [each.module for each in libraries if is_checkout(each.module)]
    owners = importlib.metadata.packages_distributions()
    installed = (owners.get(each.module, [each.module]) for each in libraries if each.module not in checkouts)
    distributions = " ".join(sorted({name for names in installed for name in names}))
    steps = [f"run `pip uninstall {distributions}`"] if distributions else []
    return " and ".join(steps + [f"take {found_folder(module)} off Python's path" for module in checkouts])
