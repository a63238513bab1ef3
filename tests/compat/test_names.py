"""Every import path of the real mx_driving, from the list kept beside the repository."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INTERNAL = {
    "mx_driving.modules.sparse_structure": "IndiceData scatter_nd",
    "mx_driving.ops.sparse_functional": "SparseConvFunction SubMConvFunction SparseInverseConvFunction "
    "generate_map indice_conv indice_subm_conv indice_inverse_conv",
}


def is_provided(module, name):
    try:
        return hasattr(importlib.import_module(module), name)
    except ModuleNotFoundError:
        return False


@pytest.mark.frames
@pytest.mark.usefixtures("mx")
def test_only_the_documented_internals_are_missing():
    listing = (ROOT.parent / "shared/contracts/mx-driving-names.md").read_text()
    rows = re.findall(r"^\| `(mx_driving[\w.]*)` \| (.+) \|$", listing, re.MULTILINE)
    assert len(rows) > 60
    missing = {
        (module, name)
        for module, names in rows
        for name in names.split(", ")
        if not is_provided(module, name)
    }
    assert missing == {(module, name) for module, names in INTERNAL.items() for name in names.split()}
    guide = (ROOT / "docs/compat-reference.md").read_text(encoding="utf-8")
    assert [name for _, name in missing if f"`{name}`" not in guide] == []
