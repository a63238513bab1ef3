"""What a program here would find of the stacks. No library is imported, since some would fail."""

import importlib.metadata
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path

from driveops.cli.stacks.table import OPENCV, STACKS, Library, Stack

UNKNOWN = "of unknown version"


def found_version(module: str) -> str | None:
    """From the source, since a checkout on the path has no metadata, and hides an installed release."""
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).parent
    for file in folder / "version.py", folder.parent / "setup.py":
        text = file.read_text(errors="replace") if file.is_file() else ""
        if version := re.search(r"""\b(?:__version__|version)\s*=\s*["'](\d+\.\d[\w.]*)""", text):
            return version[1]
    return UNKNOWN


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


def _is_installed(distribution: str) -> bool:
    if distribution == OPENCV:  # four distributions write the same folder
        return importlib.util.find_spec("cv2") is not None
    return any(importlib.metadata.distributions(name=distribution))


def stacks_in_use() -> list[str]:
    """Of stacks that share libraries, the one that most of those here fit. mmdet3d weighs most."""

    def fit(name: str) -> list[bool]:
        return [is_served(library) for library in reversed(STACKS[name].libraries)]

    rivals: dict[str, list[str]] = {}
    for name, stack in STACKS.items():
        if any(found_version(library.module) for library in stack.libraries):
            rivals.setdefault(stack.libraries[-1].module, []).append(name)
    return [max(names, key=fit) for names in rivals.values()]


def removal(libraries: Sequence[Library]) -> str:
    """What the user must do, so that these are no longer found."""
    owners = importlib.metadata.packages_distributions()
    distributions = sorted({name for library in libraries for name in owners.get(library.module, [])})
    steps = [f"run `pip uninstall {' '.join(distributions)}`"] if distributions else []
    checkouts = [library.module for library in libraries if library.module not in owners]
    return " and ".join(steps + [f"take the checkout of {module} off the path" for module in checkouts])
