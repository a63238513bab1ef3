"""The code in README.md and docs/, and the benchmark's chart and tables.

A block marked `python` is an example. Those of a page run in order, in one namespace.
"""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
EXAMPLE = "python"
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


@pytest.mark.parametrize("page", PAGES)
def test_each_block_is_of_a_known_kind(page):
    assert {kind for kind, _ in blocks(page)} <= {EXAMPLE, *UNCHECKED_KINDS}
    assert not re.search(r"(?m)^(>>> |import |from \S+ import |\w+ = )", "".join(code_of(page, "")))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page, EXAMPLE) and page not in RUN_APART])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_the_examples_of_compat_run_in_a_new_process(tmp_path):
    code = "".join(code_of("docs/migration.md", EXAMPLE))
    assert code
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.fixture
def report():
    return json.loads((ROOT / "docs/benchmark.json").read_text(encoding="utf-8"))


def test_the_committed_chart_is_that_of_the_committed_results(report):
    chart = (ROOT / "docs/images/benchmark.svg").read_text(encoding="utf-8")
    assert chart == CHART["draw"](report), "run `make docs`"


@pytest.mark.parametrize("page", ["README.md", "docs/performance.md"])
def test_the_committed_tables_are_those_of_the_committed_results(page):
    report = json.loads((ROOT / "docs/benchmark.json").read_text(encoding="utf-8"))
    text = (ROOT / page).read_text(encoding="utf-8")
    assert text == TABLE["with_tables"](text, report), "run `make docs`"
    report["results"] = [row | {"seconds": 2 * row["seconds"]} for row in report["results"]]
    assert text != TABLE["with_tables"](text, report), "the page has lost its markers"


def test_the_table_has_both_ratios_and_keeps_text_as_text():
    row = {"operator": "<b>|", "variant": "max", "passes": "both", "seconds": 2e-3, "floor_seconds": 5e-4}
    row |= {"peer_seconds": {"torch": 0.1, "mmcv": 3e-3}, "scratch_bytes": 1, "data_bytes": 4}
    assert TABLE["results"]({"results": [row]}).splitlines()[-1] == (
        "| &#60;b&#62;&#124;, max | both | 2.0 | 100 (50x) |  | mmcv 3.0 (1.5x) | 0.5 (4.0x) | 25% |"
    )
    assert TABLE["results"]({"results": [row | {"has_floor": False}]}).endswith("(1.5x) |  | 25% |")


def test_the_summary_names_the_fastest_peer_of_each_pass_even_if_it_is_ahead(report):
    peers = {
        "forward": {"torch": 100.0, "torch.compile": 1.94, "mmcv": 3.0},
        "both": {"torch": 100.0, "torch.compile": 300.0, "mmcv": 200.0},
    }
    for row in report["results"]:
        row |= {"seconds": 2.0, "peer_seconds": peers[row["passes"]]}
    lines = TABLE["summary"](report).splitlines()
    assert "| bev_pool | 0.97x vs torch.compile | 50x vs torch |" in lines
    assert "| voxelize, pillars | 0.97x vs torch.compile |  |" in lines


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
