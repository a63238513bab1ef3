"""`driveops.compat` is written on the public API, as anyone's adapter would be."""

import ast
import re
from pathlib import Path

import pytest
import torch

import driveops

pytestmark = pytest.mark.cpu

PACKAGE = Path(driveops.__file__).resolve().parent


def is_public(path):
    """Whether a dotted name goes through `__all__` in every module on its way."""
    owner = driveops
    for name in path.split(".")[1:]:
        if name.startswith("__"):
            return True
        if name.startswith("_") or name not in getattr(owner, "__all__", [name]):
            return False
        owner = getattr(owner, name)
    return True


def private_names(source):
    """The names under `driveops` that the code imports or reads, and that are neither public nor compat's."""
    tree, aliases = ast.parse(source), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            aliases |= {each.asname or each.name: each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            aliases |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
    paths = set(aliases.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", text := ast.unparse(node)):
            first, _, rest = text.partition(".")
            paths.add(f"{aliases.get(first, first)}.{rest}")
    ours = [path for path in paths if re.match(r"driveops\.(?!compat\b)", path)]
    return sorted([path for path in ours if not is_public(path)] + [*paths & {"torch.ops.driveops"}])


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("from driveops import grad, sparse\ngrad.bev_pool_backward, sparse.Window.is_dilated", []),
        ("from driveops._operator import CALLS", ["driveops._operator.CALLS"]),
        ("from driveops.camera import bev_pool", ["driveops.camera.bev_pool"]),
        ("from driveops import sparse as s\ns.Rulebook._tables", ["driveops.sparse.Rulebook._tables"]),
        ("import torch\ntorch.ops.driveops.knn()", ["torch.ops.driveops"]),
    ],
)
def test_private_names_are_found(source, found):
    assert private_names(source) == found


def test_compat_names_nothing_private():
    sources = {path: path.read_text(encoding="utf-8") for path in (PACKAGE / "compat").rglob("*.py")}
    assert len(sources) > 50
    assert {path.name: names for path, text in sources.items() if (names := private_names(text))} == {}


def test_compat_reads_no_private_attribute_of_the_sparse_classes():
    def text_of(folder):
        return "".join(path.read_text(encoding="utf-8") for path in (PACKAGE / folder).rglob("*.py"))

    private = set(re.findall(r"(?:    def |self\.)(_[a-z]\w*)(?:\(self|(?::.*)? =)", text_of("sparse")))
    private -= set(dir(torch.nn.Module))  # the hooks that torch has for subclasses
    assert {"_steps", "_current_sites"} <= private
    assert (
        private & set(re.findall(r"(?<!compat)\.(_[a-z]\w*)\b(?!\.\w+ import)", text_of("compat"))) == set()
    )
