"""The records are all that the machinery and the guide's tables know about an ecosystem."""

import importlib
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import driveops.compat
from driveops.compat._ecosystems import discover
from driveops.compat._fingerprints import FRAMEWORKS

ROOT = Path(__file__).parents[2]
COMPAT = Path(driveops.compat.__file__).parent
RECORDS = list(discover().values())
TABLES = runpy.run_path(str(ROOT / "tools/migration_tables.py"))


def test_installing_imports_no_implementation():
    code = "import sys, driveops.compat; driveops.compat.install(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    inside_folders = [name for name in modules if name.startswith("driveops.compat.") and name.count(".") > 2]
    assert [name.rpartition(".")[2] for name in inside_folders] == ["record"] * len(RECORDS)


def test_the_machinery_names_no_ecosystem():
    names = {record.name for record in RECORDS}
    names |= {patch.trigger.partition(".")[0] for record in RECORDS for patch in record.patches}
    names -= {"model", "models", "projects", "tools", *FRAMEWORKS}  # of any program
    files = [*COMPAT.glob("*.py"), *COMPAT.glob("_startup/*.py"), COMPAT.parent / "cli/run.py"]
    code = {
        path.name: re.sub(r'(?s)""".*?"""|#[^\n]*', "", path.read_text(encoding="utf-8")) for path in files
    }
    assert [(file, name) for file in code for name in names if name in code[file]] == []


def test_no_module_is_supplied_twice():
    names = [each.name for record in RECORDS for each in (*record.packages, *record.extensions)]
    assert sorted(set(names)) == sorted(names)
    assert len(RECORDS) == len(list(COMPAT.glob("*/record.py")))


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_a_record_names_what_exists(record):
    functions = [patch.function for patch in record.patches] + [each.condition for each in record.packages]
    assert all(callable(pkgutil.resolve_name(function)) for function in functions)
    assert set(record.requires) <= set(discover())
    assert all(re.fullmatch(r"[^\n]+\.", patch.description) for patch in record.patches)


@pytest.mark.parametrize(
    ("page", "renew"),
    [(TABLES["GUIDE"], TABLES["with_tables"]), (TABLES["REFERENCE"], lambda _: TABLES["reference"]())],
    ids=["guide", "reference"],
)
def test_the_committed_page_is_that_of_the_records(page, renew):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert text == renew(text), "run `make docs`"


RECORD = """
from driveops.compat._record import Ecosystem, Extension, Need, Package, Patch

CODE = "driveops.compat._toy.code"
ECOSYSTEM = Ecosystem(
    "toy",
    "a toy library",
    "the program imports it",
    requires=["mmcv"],
    packages=[Package("toy", {CODE: {"toy.ops": "double"}}, f"{CODE}:is_wanted")],
    extensions=[Extension("ops.bev_pool_v2_ext", [CODE], "a toy model")],
    patches=[
        Patch("model", f"{CODE}:mark", "Marks it.", needs=(Need("helper", "1"),)),
        Patch("model", f"{CODE}:mark", "Marks it again."),
    ],
)
"""
CODE = '''
"""The toy's operators."""
__all__ = ["double"]
is_wanted = lambda request: request.caller != "picky"

def double(x):
    """Twice `x`."""
    return 2 * x

def mark(module):
    module.marks += 1
'''


@pytest.fixture
def toy(write, tmp_path, monkeypatch):
    """A new ecosystem, which is one more folder."""
    write("ecosystems/_toy/record.py", RECORD)
    write("ecosystems/_toy/code.py", CODE)
    write("model/__init__.py", "marks = 0")
    write("helper.py", "__version__ = '1.7'")
    monkeypatch.setattr(
        driveops.compat, "__path__", [*driveops.compat.__path__, str(tmp_path / "ecosystems")]
    )
    yield
    del driveops.compat._toy
    for name in [name for name in sys.modules if re.match(r"(driveops\.compat\._)?toy\b", name)]:
        del sys.modules[name]


@pytest.mark.usefixtures("toy")
@pytest.mark.parametrize("order", ["model helper", "helper model"])
def test_a_new_ecosystems_patches_wait_for_their_needs_in_any_order(order):
    driveops.compat.install(only="toy")
    first, second = order.split()
    importlib.import_module(first)
    assert driveops.compat.report() == ({"model": "Marks it again."} if first == "model" else {})
    importlib.import_module(second)
    assert sys.modules["model"].marks == 2
    assert driveops.compat.report()["model"].count("Marks it") == 2


@pytest.mark.usefixtures("toy")
def test_a_new_ecosystems_condition_decides_for_its_package(write):
    write("toy/__init__.py", "raise ImportError('built for another torch')")
    write("picky.py", "import toy")
    driveops.compat.install(only="toy")
    with pytest.raises(ImportError, match="built for another torch"):
        importlib.import_module("picky")
    assert importlib.import_module("toy.ops").double(2) == 4
    assert driveops.compat.report() == {"toy": "Stands in for the whole package."}


@pytest.mark.usefixtures("toy")
def test_the_longest_name_of_an_extension_wins(write):
    write("model/ops/__init__.py")
    driveops.compat.install(only="vendored")
    driveops.compat.install(only="toy")
    assert importlib.import_module("model.ops.bev_pool_v2_ext").double(2) == 4
    assert importlib.import_module("model.bev_pool_v2_ext").bev_pool_v2_forward.__module__.endswith("_v2")


@pytest.mark.usefixtures("toy")
def test_a_new_ecosystem_is_in_the_tables():
    guide = TABLES["with_tables"]((ROOT / "docs" / TABLES["GUIDE"]).read_text(encoding="utf-8"))
    assert "| [`toy`](compat-reference.md#toy) | A toy library | The program imports it |" in guide
    lines = TABLES["reference"]().splitlines()
    assert "| `model` | `helper` 1 | Marks it. |" in lines
    assert "| `double(x)` | `toy.ops` | Twice `x`. |" in lines
