"""Writes the tables of the migration guide from `driveops.compat`'s records and its adapters' docstrings.

Usage: python tools/migration_tables.py DOCS_FOLDER
"""

import importlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from driveops.compat._ecosystems import discover
from driveops.compat._record import Ecosystem, Extension, Package, Patch

GUIDE, REFERENCE = "migration.md", "compat-reference.md"
_TABLE = re.compile(r"(<!-- make docs: (ecosystems|extensions of \w+) -->).*?(<!-- end -->)", re.DOTALL)
_INTRODUCTION = f"""# Compatibility reference

<!-- `make docs` writes this page from the records and docstrings in src/driveops/compat. Edit those. -->

Every name that `driveops.compat` supplies, how it differs from the original, and every patch that it makes.
[Run an existing model]({GUIDE}) says how to switch it on. "Natively" names the operator of `driveops` to call
in new code. A patch that needs a module which driveops supplies is left out where the real one is in use."""


def with_tables(guide: str) -> str:
    """The guide, with the tables between its marks renewed."""
    return _TABLE.sub(lambda marks: f"{marks[1]}\n\n{_guide_table(marks[2])}\n\n{marks[3]}", guide)


def reference() -> str:
    blocks = [block for record in discover().values() for block in _ecosystem(record)]
    return "\n\n".join([_INTRODUCTION, *blocks]) + "\n"


def _guide_table(subject: str) -> str:
    if subject == "ecosystems":
        rows = [
            (f"[`{name}`]({REFERENCE}#{name})", _capitalized(record.summary), _capitalized(record.applies))
            for name, record in discover().items()
        ]
        return _table(("Name", "Serves", "Applies when"), rows)
    extensions = discover()[subject.removeprefix("extensions of ")].extensions
    return _table(("Module", "Used by"), [(f"`{each.name}`", each.used_by) for each in extensions])


def _ecosystem(record: Ecosystem) -> Iterator[str]:
    yield f"## {record.name}"
    requires = f" It brings {_listed(record.requires)} with it." if record.requires else ""
    yield f"Serves {record.summary}. It applies when {record.applies}.{requires}"
    yield from record.notes
    if record.patches:
        yield "### Patches"
        yield _patches(record.patches)
    for extension in record.extensions:
        yield from _extension(extension)
    for package in record.packages:
        yield from _package(package)


def _patches(patches: Sequence[Patch]) -> str:
    """Triggers that get the same patch share a row."""
    triggers: dict[tuple[str, str], list[str]] = {}
    for patch in patches:
        needs = ", ".join(f"`{need.module}` {need.version}".strip() for need in patch.needs)
        triggers.setdefault((needs, patch.description), []).append(patch.trigger)
    rows = [(_listed(modules), needs, description) for (needs, description), modules in triggers.items()]
    return _table(("On importing", "Only with", "Change"), rows)


def _extension(extension: Extension) -> Iterator[str]:
    yield f"### `{extension.name}`"
    yield f"Used by {extension.used_by}."
    for source in map(importlib.import_module, extension.sources):
        if len(extension.sources) > 1:
            yield f"#### {_title(source.__name__)}"
        yield from _paragraphs(source)
        rows = _rows({name: getattr(source, name) for name in source.__all__}, places={})
        yield _table(("Function", "Notes"), [(names, notes) for names, _, notes in rows])


def _package(package: Package) -> Iterator[str]:
    for source_name, modules in package.exports.items():
        source = importlib.import_module(source_name)
        places: dict[str, list[str]] = {}
        for module, names in modules.items():
            for name in dict.fromkeys(names.split()):
                places.setdefault(name, []).append(module)
        if not places:
            continue
        yield f"### {_title(source_name)}"
        yield from _paragraphs(source)
        rows = _rows({name: getattr(source, name) for name in places}, places)
        yield _table(("Name", "Import from", "Notes"), rows)


def _rows(members: Mapping[str, Any], places: Mapping[str, Sequence[str]]) -> list[tuple[str, str, str]]:
    """Names, modules and notes. Names with the same modules and notes share a row, in the source's order."""
    rows: dict[tuple[str, str], list[str]] = {}
    described: dict[int, str] = {}  # by the member's id, to tell an alias
    for name, member in sorted(members.items(), key=lambda item: _position(*item)):
        modules, notes, label = _listed(places.get(name, ())), " ".join(_paragraphs(member)), name
        if notes and (first := described.setdefault(id(member), name)) != name:
            notes = f"The same as `{first}`."
        elif places and notes and _has_parameters(member):
            label += _parameters(member)
        rows.setdefault((modules, notes), []).append(label)
    return [(_listed(labels), modules, notes) for (modules, notes), labels in rows.items()]


def _position(name: str, member: Any) -> tuple[float, bool, str]:
    """Functions by their line, each before its aliases, and then the rest by name."""
    if inspect.isfunction(member) and member.__doc__:
        return inspect.unwrap(member).__code__.co_firstlineno, name != member.__name__, name
    return float("inf"), not _paragraphs(member), name


def _has_parameters(member: Any) -> bool:
    """A function, or a class with a constructor of its own."""
    return inspect.isfunction(member) or (inspect.isclass(member) and "__init__" in vars(member))


def _parameters(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def _paragraphs(member: Any) -> list[str]:
    """Of its own docstring, up to a section of arguments, each on one line."""
    is_described = inspect.isfunction(member) or inspect.isclass(member) or inspect.ismodule(member)
    text = inspect.cleandoc(member.__doc__ or "") if is_described else ""
    return [
        " ".join(part.split()) for part in re.split(r"(?m)^Args:$", text)[0].split("\n\n") if part.strip()
    ]


def _title(module: str) -> str:
    return _capitalized(module.rpartition(".")[2].replace("_", " "))


def _capitalized(text: str) -> str:
    """Except for a name that is always written in lower case."""
    return text if text.startswith(tuple(discover())) else text[0].upper() + text[1:]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    (folder,) = map(Path, sys.argv[1:])
    (folder / GUIDE).write_text(with_tables((folder / GUIDE).read_text(encoding="utf-8")), encoding="utf-8")
    (folder / REFERENCE).write_text(reference(), encoding="utf-8")
