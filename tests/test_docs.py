"""The code in README.md and docs/, and the benchmark's chart.

A block marked `python` is an example. Those of a page run in order, in one namespace.
A block marked `python signatures` lists `[results =] name(parameters)`, with each parameter and default.
"""

import inspect
import json
import operator
import re
import runpy
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import driveops

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
EXAMPLE, SIGNATURES = "python", "python signatures"
UNCHECKED_KINDS = {
    "": "shell commands, and what they print",
    "cpp": "the gist of examples/cpp, which tests/deploy builds and runs",
    "json": "data",
}
RUN_APART = {
    "docs/deployment.md": "needs ONNX Runtime and a compiler: tests/deploy/test_docs.py",
    "docs/migration.md": "changes how its process imports: the next test",
}
CHART = runpy.run_path(str(ROOT / "tools/benchmark_chart.py"))
TABLE = runpy.run_path(str(ROOT / "tools/benchmark_table.py"))


def blocks(page):
    """Each block's kind and code. Blank lines before the code give a traceback the page's numbers."""
    text = (ROOT / page).read_text(encoding="utf-8")
    for match in re.finditer(r"(?ms)^ *(`{3,}|~{3,})([^\n]*)\n(.*?)^ *\1$", text):
        yield match[2], "\n" * text.count("\n", 0, match.start(3)) + match[3]


def code_of(page, kind):
    return [code for its_kind, code in blocks(page) if its_kind == kind]


def run_examples(page):
    namespace = {"__name__": "__main__"}
    for code in code_of(page, EXAMPLE):
        exec(compile(code, str(ROOT / page), "exec"), namespace)
    return namespace


def listed_signatures():
    for page in PAGES:
        for code in code_of(page, SIGNATURES):
            for entry in re.split(r"\n+(?=\w)", re.sub("#.*", "", code).strip()):
                yield pytest.param(entry, id=f"{page}-{entry.partition('(')[0].split()[-1]}")


def without_annotations(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


@pytest.mark.parametrize("page", PAGES)
def test_each_block_is_of_a_known_kind(page):
    assert {kind for kind, _ in blocks(page)} <= {EXAMPLE, SIGNATURES, *UNCHECKED_KINDS}
    assert not re.search(r"(?m)^(>>> |import |from \S+ import |\w+ = )", "".join(code_of(page, "")))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page, EXAMPLE) and page not in RUN_APART])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_the_examples_of_compat_run_in_a_new_process(tmp_path):
    code = "".join(code_of("docs/migration.md", EXAMPLE))
    assert code
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize("entry", list(listed_signatures()))
def test_a_listed_signature_is_the_real_one(entry):
    match = re.fullmatch(r"(?s)(?:[\w, ]+ = )?([\w.]+)\((.*)\)\s*", entry)
    assert match, "not of the form [results =] name(parameters)"
    listed = eval(f"(lambda {match[2]}: None)", {})
    assert without_annotations(listed) == without_annotations(operator.attrgetter(match[1])(driveops))


@pytest.fixture
def report():
    return json.loads((ROOT / "docs/benchmark.json").read_text(encoding="utf-8"))


def test_the_committed_chart_is_that_of_the_committed_results(report):
    chart = (ROOT / "docs/images/benchmark.svg").read_text(encoding="utf-8")
    assert chart == CHART["draw"](report), "run `make docs`"


def test_the_committed_table_is_that_of_the_committed_results(report):
    page = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    assert page == TABLE["with_tables"](page, report), "run `make docs`"


def test_the_table_has_both_ratios_and_keeps_text_as_text():
    row = {"operator": "<b>|", "variant": "max", "passes": "both", "seconds": 2e-3, "floor_seconds": 5e-4}
    row |= {"peer_seconds": {"torch": 0.1, "mmcv": 3e-3}, "scratch_bytes": 1, "data_bytes": 4}
    assert TABLE["table"]({"results": [row]}).splitlines()[-1] == (
        "| &#60;b&#62;&#124;, max | both | 2.0 | 100 (50x) |  | mmcv 3.0 (1.5x) | 0.5 (4.0x) | 25% |"
    )


def test_other_shapes_go_into_the_grid_with_their_fastest_peer():
    row = {"operator": "<b>|", "variant": "batch-8", "seconds": 2.0}
    report = {"results": [row | {"peer_seconds": {"torch": 100.0, "mmcv": time}} for time in (1.94, 200.0)]}
    header, _, cells = (line.split("|") for line in TABLE["grid"](report).splitlines())
    assert {name.strip(): cell.strip() for name, cell in zip(header, cells, strict=True) if cell.strip()} == {
        "Operator": "&#60;b&#62;&#124;",
        "batch-8": "0.97, 50",
    }
    assert len(TABLE["table"](report).splitlines()) == 2


def test_the_chart_has_the_fastest_peer_and_keeps_text_as_text(report):
    row = {"operator": "<script>&\0", "variant": "model", "passes": "forward", "seconds": 2.0}
    report["results"] = [
        row | {"peer_seconds": {"slow": 80.0, '</text><a href="x">': 1.0}},
        row | {"variant": "small", "peer_seconds": {"slow": 80.0}},
        row | {"variant": "alone", "peer_seconds": {}},
    ]
    svg = ElementTree.fromstring(CHART["draw"](report))
    assert {element.tag.partition("}")[2] for element in svg.iter()} == {"svg", "rect", "line", "text"}
    assert [text for text in svg.itertext() if "<" in text] == ["<script>& ", '0.50x </text><a href="x">']
