"""A slow function is replaced only while all the code that this skips is a version that was compared."""

import functools
import importlib
import re
import sys
from pathlib import Path

import pytest
import torch
from speedups import both_ways

import driveops.compat
from driveops.compat import _install, _speedup
from driveops.compat._ecosystems import discover
from driveops.compat._fingerprints import fingerprints

HEAD = '''
import torch
import toy_utils
from toy_utils import radius

SCALE = 2

class Head:
    def targets(self, boxes, offset=0):
        """Each box's target."""
        return [self.single(box) + offset for box in boxes]

    def single(self, box):
        return radius(box) * SCALE + toy_utils.shift()

    @staticmethod
    def count(boxes):
        return len(boxes)
'''
UTILS = """
def radius(box):
    return half(box)

def half(box):
    return box / 2

def shift():
    return 0
"""
RECORD = """
from driveops.compat._record import Ecosystem, Patch

ECOSYSTEM = Ecosystem("toy", "a head", "it is imported", patches=[
    Patch("toy_head", f"driveops.compat._toy.code:{name}", f"Has {name}.", replaces=f"Head.{name}")
    for name in ("targets", "count")
])
"""
ADAPTER = """
from driveops.compat._speedup import Declined

def targets(original, head, boxes, offset=0):
    original.require_kernels(boxes)
    original.require_compared(head.single)
    if offset < 0:
        raise Declined("its offset is negative")
    return boxes + offset

def count(original, boxes):
    return boxes.shape[:1]
"""
BOXES = torch.tensor([2.0, 6])


def forget():
    for name in [name for name in sys.modules if re.match(r"toy_|driveops\.compat\._toy", name)]:
        del sys.modules[name]
    _speedup._compared.cache_clear()


@pytest.fixture
def load(write, tmp_path, monkeypatch):
    """Imports a copy of the head that was compared, with one text replaced, under the drop-in."""
    write("ecosystems/_toy/record.py", RECORD)
    write("ecosystems/_toy/code.py", ADAPTER)
    write("toy_head.py", HEAD)
    write("toy_utils.py", UTILS)
    head = importlib.import_module("toy_head").Head
    lines = (" ".join(each) for each in fingerprints([head.targets, head.single, head.count]).values())
    write("ecosystems/_toy/compared/code.txt", "# version 1\n\n" + "\n".join(lines))
    monkeypatch.setattr(
        driveops.compat, "__path__", [*driveops.compat.__path__, str(tmp_path / "ecosystems")]
    )
    forget()

    def load_copy(old="", new=""):
        assert old in HEAD + UTILS
        write("copy/toy_head.py", HEAD.replace(old, new))
        write("copy/toy_utils.py", UTILS.replace(old, new))
        monkeypatch.syspath_prepend(tmp_path / "copy")
        driveops.compat.install(only="toy")
        return importlib.import_module("toy_head")

    yield load_copy
    del driveops.compat._toy
    forget()


def is_ours(targets):
    return isinstance(targets, torch.Tensor)


def report():
    return driveops.compat.report()["toy_head"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("Each box's target.", "Another docstring."),
        ("box / 2", "(\n        box/2  # a comment\n    )"),
        ("def single(self, box):", "def single(self, box: torch.Tensor) -> torch.Tensor:"),
        ("SCALE = 2", "SCALE = 2\ndef unrelated(): pass"),
    ],
)
def test_a_compared_version_is_replaced(load, old, new):
    head = load(old, new).Head()
    ours, theirs = both_ways(lambda: head.targets(BOXES, offset=1), "Head.targets")
    assert (is_ours(ours), is_ours(theirs)) == (True, False)
    assert ours.tolist() == theirs == [3, 7]
    assert head.count(BOXES) == type(head).count(BOXES) == (2,)
    assert report() == "Has targets. Has count."


@pytest.mark.parametrize(
    ("old", "new", "culprit", "expected"),
    [
        ("+ offset for", "+ 1 for", "Head.targets", [3, 7]),
        ("offset=0", "offset=1", "Head.targets", [3, 7]),
        ("    def targets", "    @torch.no_grad()\n    def targets", "Head.targets", [2, 6]),
        ("* SCALE", "** SCALE", "Head.single", [1, 9]),
        ("SCALE = 2", "SCALE = 3", "Head.single", [3, 9]),
        ("box / 2", "box / 4", "half", [1, 3]),
        ("return 0", "return 1", "shift", [3, 7]),
    ],
)
def test_a_fork_keeps_its_change(load, old, new, culprit, expected):
    targets = load(old, new).Head().targets(BOXES)
    assert not is_ours(targets)
    assert targets == expected
    assert f"since the source of `{culprit}` is not a version that the tests compared." in report()
    assert report().startswith("Leaves `Head.targets`" if culprit == "Head.targets" else "Has targets. Left")


def doubled(function):
    return functools.wraps(function)(lambda *arguments: 2 * function(*arguments))


@pytest.mark.parametrize(
    "change",
    [
        lambda module, head: setattr(head, "single", lambda box: 2 * box),
        lambda module, head: setattr(head, "single", functools.partial(torch.mul, 2)),
        lambda module, head: setattr(module.Head, "single", doubled(module.Head.single)),
        lambda module, head: setattr(module, "radius", torch.abs),
        lambda module, head: setattr(module, "radius", float),
        lambda module, head: setattr(module, "radius", doubled(module.radius)),
        lambda module, head: setattr(module, "SCALE", 4),
        lambda module, head: setattr(module.toy_utils, "half", eval("lambda box: box", {"__name__": "mine"})),
        lambda module, head: setattr(
            head, "__class__", type("Mine", (module.Head,), {"single": lambda self, box: 2 * box})
        ),
    ],
)
def test_a_change_after_the_first_call_is_kept(load, change):
    module = load()
    head = module.Head()
    assert is_ours(head.targets(BOXES))
    change(module, head)
    assert list(head.targets(BOXES)) == [4, 12]


@pytest.mark.parametrize(("old", "new"), [("* SCALE", "* SCALE * 2"), ("offset=0", "offset=boxes_offset")])
def test_an_edit_is_kept_after_a_reload(load, write, old, new):
    module = load()
    assert is_ours(module.Head().targets(BOXES))
    module.boxes_offset = 1
    write("copy/toy_head.py", HEAD.replace(old, new))
    targets = importlib.reload(module).Head().targets(BOXES)
    assert targets == ([4, 12] if old == "* SCALE" else [3, 7])


def test_a_change_is_kept_if_its_file_is_reverted_while_the_program_runs(load, write):
    head = load("box / 2", "box / 4").Head()
    write("copy/toy_utils.py", UTILS + "\n")
    assert list(head.targets(BOXES)) == [1, 3]


def test_an_adapter_gets_the_globals_of_a_function_that_has_moved(load, write):
    write("copy/toy_moved.py", HEAD)
    head = load(HEAD, "from toy_moved import Head").Head()
    (speedup,) = (each for each in _install._FINDER._patches.replaced.values() if "targets" in each.status)
    assert is_ours(head.targets(BOXES))
    assert speedup.original.names["SCALE"] == 2


def test_a_method_in_the_place_of_a_frameworks_function_is_seen(write):
    write(
        "toy_solver.py", "from math import sqrt\ndef solve(x): return sqrt(x)\nclass A:\n def f(s, x): pass"
    )
    module = importlib.import_module("toy_solver")
    before = set(fingerprints([module.solve]).values())
    module.sqrt = module.A().f
    assert [each.name for each in set(fingerprints([module.solve]).values()) - before] == ["A.f"]


@pytest.mark.filterwarnings("error")
def test_reading_a_source_repeats_none_of_its_warnings(write):
    write("toy_warns.py", "def pattern(): return '\\d'")
    with pytest.warns(Warning, match="invalid escape"):
        module = importlib.import_module("toy_warns")
    (found,) = fingerprints([module.pattern]).values()
    assert found.digest


def test_a_declined_call_runs_the_librarys_code(load):
    head = load().Head()
    assert head.targets(BOXES, offset=-1) == head.targets(BOXES, -1) == [1, 5]
    assert not is_ours(head.targets(BOXES.to("meta")))
    assert is_ours(head.targets(BOXES))
    assert report() == (
        "Has targets. Left calls of it to the library, since its offset is negative. "
        "Left calls of it to the library, since the kernels do not run on meta. Has count."
    )
    with pytest.raises(AssertionError, match="declined"):
        both_ways(lambda: head.targets(BOXES, -1))


@pytest.mark.parametrize("old", ["def count", "class Head"])
def test_a_version_without_the_function_imports(load, old):
    load(old, f"{old}2")
    assert "Leaves `Head.count` as it is, since this version does not define it." in report()


def test_a_compiled_graph_has_the_librarys_code(load):
    head = load().Head()
    assert not is_ours(torch.compile(head.targets, backend="eager", fullgraph=True)(BOXES))


def test_the_comparison_notices_skipped_code_without_a_fingerprint(load, monkeypatch):
    head = load().Head()
    monkeypatch.setattr(sys.modules["driveops.compat._toy.code"].targets, "__code__", (lambda *_: 0).__code__)
    with pytest.raises(AssertionError, match=r"skipped, but not given.*\nhalf"):
        both_ways(lambda: head.targets(BOXES))


def test_a_fingerprint_is_the_same_on_every_python(write):
    write(
        "toy_pinned.py",
        "def pinned(a, *b, c=1.5):\n    x, y = b\n    return f'{a!r:>{c}}', [x for x in y if x]",
    )
    (found,) = fingerprints([importlib.import_module("toy_pinned").pinned]).values()
    assert found == ("pinned", "ffa42e6f9dfce04f")


def test_each_adapter_has_fingerprints_and_each_table_an_adapter():
    adapters = {patch.function.partition(":")[0] for patch in discover()["speedups"].patches}
    assert all(importlib.import_module(name) and _speedup._compared(name) for name in adapters)
    tables = Path(driveops.compat.__file__).parent.glob("_speedups/compared/*")
    assert set(tables) == set(map(_speedup.table_of, adapters))
