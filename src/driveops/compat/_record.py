"""The record of an ecosystem: all that `install()`, `report()` and the guide's tables know about it.

An ecosystem is a folder of this package with a `record.py` that defines `ECOSYSTEM`. A record names its code
in strings, as "module" or "module:function", so reading it imports no implementation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Package:
    """A top-level package that driveops stands in for as a whole.

    Attributes:
        exports: implementing module -> module of the stand-in -> the names that the second takes from the
            first, between spaces.
        condition: a "module:function" that gets a `Request` and says whether to answer it with the stand-in.
            Child processes ask it before they import torch, so its module imports only the standard library.
    """

    name: str
    exports: Mapping[str, Mapping[str, str]]
    condition: str


@dataclass(frozen=True)
class Extension:
    """A compiled module in a real package. Ours takes its place, whether or not it has been built.

    Attributes:
        name: the end of its dotted name. Of several that match, the longest wins.
        sources: the modules whose `__all__` it gets.
        used_by: the projects that have it.
        may_be_forked: others have copied the name and changed the functions. A compiled module then keeps
            the calls that ours refuses.
        on_host: ours takes and gives host arrays, so it also serves a GPU that our kernels do not.
        is_top_level: `name` is the whole name. Users also give it to Python files, which stay theirs.
    """

    name: str
    sources: Sequence[str]
    used_by: str
    may_be_forked: bool = False
    on_host: bool = False
    is_top_level: bool = False

    def has_name(self, fullname: str) -> bool:
        return fullname == self.name or (not self.is_top_level and fullname.endswith(f".{self.name}"))


@dataclass(frozen=True)
class Need:
    """A module that the program must have imported. One that a record supplies counts only if it is ours.

    Attributes:
        version: the leading parts of its `__version__`, such as "2.2".
    """

    module: str
    version: str = ""


@dataclass(frozen=True)
class Patch:
    """A change to other code. It waits for its trigger and its needs, in any order, and imports none of them.

    Attributes:
        trigger: a module of the library that needs the change.
        function: a "module:function" that gets the trigger's module, once that has been executed.
        description: one line, for the report and the reference.
        during_import: the function gives a context manager, which is open while the trigger is executed.
        replaces: a slow "Class.method" of the trigger. `function` is then its adapter, as
            `_speedup.py` describes.
        for_export: the adapter runs only while torch exports, in place of code that cannot be traced.
    """

    trigger: str
    function: str
    description: str
    needs: tuple[Need, ...] = ()
    during_import: bool = False
    replaces: str = ""
    for_export: bool = False


@dataclass(frozen=True)
class Ecosystem:
    """Libraries that are chosen together.

    Attributes:
        name: for `install(only=...)` and `driveops run --only`.
        summary: what it serves, as a phrase.
        applies: when, as a phrase. The names, conditions and triggers below decide it.
        requires: the ecosystems that are installed with it.
        notes: paragraphs for the reference, on what holds for all its names and on what is not provided.
    """

    name: str
    summary: str
    applies: str
    requires: Sequence[str] = ()
    packages: Sequence[Package] = ()
    extensions: Sequence[Extension] = ()
    patches: Sequence[Patch] = ()
    notes: Sequence[str] = ()
