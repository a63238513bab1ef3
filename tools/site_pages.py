"""Hooks for mkdocs: the pages that are not in docs/, and what it reads differently from GitHub."""

import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
MODULES = ["driveops", *(f"driveops.{name}" for name in ("nn", "sparse", "data", "onnx", "compat"))]
# Files outside docs/ that pages link to, with their languages.
LISTINGS = {"LICENSE": "text", "NOTICE": "text", "examples/camera_to_bev.py": "python"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {
        page: _read(path).replace("](docs/", "](").replace("](CHANGELOG.md", "](changelog.md")
        for page, path in {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}.items()
    }
    for path, language in LISTINGS.items():
        pages[f"source/{path}.md"] = f"# {path}\n\n```{language}\n{_read(path)}```\n"
    package = griffe.load("driveops", search_paths=[ROOT / "src"])
    for name in MODULES:
        pages[f"api/{name}.md"] = _reference(package.modules_collection[name])
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    for path in LISTINGS:
        markdown = re.sub(rf"\]\((\.\./)?{re.escape(path)}\)", f"](source/{path}.md)", markdown)
    return markdown.replace("```python signatures\n", "```python\n")


def _read(path: str) -> str:
    return (ROOT / path).read_text(encoding="utf-8")


def _reference(module: griffe.Module) -> str:
    parts = [f"# {module.path}", _docstring(module)]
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
