"""Hooks for mkdocs: the pages that are not in docs/, and what it reads differently from GitHub."""

import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
SUBMODULES = "nn", "sparse", "grad", "data", "onnx", "compat", "interop", "memory"
MODULES = ["driveops", *(f"driveops.{name}" for name in SUBMODULES)]
# The subpackages that define operators, with their headings.
FAMILIES = {"camera": "Camera", "points": "LiDAR points", "sparse": "Sparse convolution", "boxes": "Boxes"}
# Pages in the repository's root, with their names in the site.
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}
# Other files outside docs/ that pages link to, with their languages.
LISTINGS = {
    "LICENSE": "text",
    "NOTICE": "text",
    "examples/camera_to_bev.py": "python",
    "examples/lidar_detector.py": "python",
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {page: _read(path).replace("](docs/", "](") for path, page in ROOT_PAGES.items()}
    for path, language in LISTINGS.items():
        pages[f"source/{path}.md"] = f"# {path}\n\n```{language}\n{_read(path)}```\n"
    extensions = griffe.load_extensions(GradExports())
    modules = griffe.load("driveops", search_paths=[ROOT / "src"], extensions=extensions).modules_collection
    griffe.load("driveops_onnxruntime", search_paths=[ROOT / "src"], modules_collection=modules)
    pages["api/operators.md"] = _operator_list(modules["driveops"])
    for name in MODULES:
        pages[f"api/{name}.md"] = _reference(modules[name])
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Points the links that leave docs/ to the site's copies of their targets."""
    for path, page in (ROOT_PAGES | {path: f"source/{path}.md" for path in LISTINGS}).items():
        markdown = re.sub(rf"\]\((\.\./)?{re.escape(path)}(?=[#)])", f"]({page}", markdown)
    return markdown


def _read(path: str) -> str:
    return (ROOT / path).read_text(encoding="utf-8")


def _operator_list(package: griffe.Module) -> str:
    """A table for each family: each function's name and the first paragraph of its docstring."""
    rows: dict[str, list[str]] = {family: [] for family in FAMILIES}
    for name in map(str, package.exports or ()):
        member = package[name]
        if member.is_function:
            summary = _docstring(member).partition("\n\n")[0].replace("\n", " ")
            rows[member.canonical_path.split(".")[1]].append(f"| [`{name}`][driveops.{name}] | {summary} |")
    tables = (
        "\n".join([f"## {heading}", "", "| Operator | What it computes |", "|---|---|", *rows[family]])
        for family, heading in FAMILIES.items()
    )
    return "\n\n".join(["# Operators", "Each runs on the CPU and on CUDA.", *tables])


def _reference(module: griffe.Module) -> str:
    # A module's docstring goes in as plain Markdown, where an example needs a blank line to be code.
    parts = [f"# {module.path}", re.sub("(?m)^Examples?:$", "Example:\n", _docstring(module))]
    for name in map(str, module.exports or ()):
        member = module[name]
        if not member.is_module:
            _docstring(member)
            parts.append(f"::: {module.path}.{name}")
        elif member.path not in MODULES:
            parts += [f"## {name}", _docstring(member)]
    return "\n\n".join(parts)


def _docstring(member: griffe.Object | griffe.Alias) -> str:
    if member.docstring is None:
        raise PluginError(f"{member.path} is public, and has no docstring")
    return member.docstring.value


class GradExports(griffe.Extension):
    """Fills `driveops.grad` as `@export_to_grad` does on import, since griffe only reads the source."""

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        if pkg.name != "driveops":
            return
        functions = {
            name: function
            for family in FAMILIES
            for module in pkg[family].modules.values()
            for name, function in module.functions.items()
            if not function.is_alias
            and any(each.callable_path.endswith(".export_to_grad") for each in function.decorators)
        }
        for name, function in functions.items():
            pkg["grad"].set_member(name, griffe.Alias(name, function))
        pkg["grad"].exports = sorted(functions)


class DocstringStyle(griffe.Extension):
    """Rewrites what griffe would misread in our docstrings."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if not obj.docstring:
            return
        # Only under a plural title are examples shown as code.
        text = re.sub("(?m)^Example:$", "Examples:", obj.docstring.value)
        # Two arguments cannot share an entry.
        text = re.sub(r"(?m)^    (\w+), (\w+):(.*(?:\n {8}.*)*)", r"    \1:\3\n    \2:\3", text)
        # A line that is not indented further would count as one more result.
        obj.docstring.value = re.sub(
            r"(?m)^(Returns:\n.*\n)((?: +.*\n?)*)",
            lambda section: section[1] + re.sub(r"(?m)^    (?! |\w+: )", 8 * " ", section[2]),
            text,
        )
