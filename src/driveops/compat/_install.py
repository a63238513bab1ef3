import atexit
import multiprocessing
import os
import sys
from collections.abc import Iterable

from driveops.compat._children import REPORT, inherited_choice, reach_child_processes
from driveops.compat._ecosystems import choose
from driveops.compat._finder import Finder
from driveops.compat._notices import is_first_rank
from driveops.compat._stand_in import StandIn

_FINDER = Finder()


def install(only: str | Iterable[str] | None = None, *, force: str | Iterable[str] = ()) -> None:
    """Puts driveops' operators behind the names that other libraries and model repositories use.

    It imports none of those libraries: each changes when the program imports it. Python processes that this
    one starts get the same, through `PYTHONPATH`. A compiled module that serves a GPU which our kernels do
    not is left in place; one that is set aside is named on standard error.

    Args:
        only: the name of an ecosystem, such as `"mmcv"`, or several names. By default, all. The choice adds
            to that of earlier calls and of the parent process, and nothing is ever taken back.
        force: the name of a package, such as `"spconv"`, or several. Its stand-in then answers every import
            from now on, even if a real one is installed or a library only probes for it.

    Raises:
        ValueError: for an unknown name. The message lists the known ones. Also for a forced package whose
            real one has been imported.
    """
    names = [only] if isinstance(only, str) else only
    chosen = choose(None if names is None else [*names, *inherited_choice(), *_FINDER.ecosystems])
    forced = [force] if isinstance(force, str) else list(force)
    for name in forced:
        if (module := sys.modules.get(name)) and not isinstance(module.__loader__, StandIn):
            raise ValueError(f"install: force={name!r} must come before the program imports the real {name}")
    reach_child_processes(chosen, forced)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
        if REPORT in os.environ:
            atexit.register(_print_report)
    _FINDER.add(chosen)


def report() -> dict[str, str]:
    """What `install()` has changed or left in place so far in this process, by the name of the module."""
    lines: dict[str, list[str]] = {}
    for module, change in _FINDER.changes():
        lines.setdefault(module, []).append(change)
    return {module: " ".join(changes) for module, changes in lines.items()}


def _print_report() -> None:
    if multiprocessing.parent_process() is not None or not is_first_rank():
        return
    for name, change in report().items():
        print(f"driveops: {name}: {change}", file=sys.stderr)
