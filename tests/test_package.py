"""The scripts of tools/package: the page for PyPI, its size limit, the sdist and the progress of a build."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from systems import linux_only

ROOT = Path(__file__).parents[1]
TOOLS = ROOT / "tools/package"
REPOSITORY = "https://example.org/owner/driveops"


def test_the_page_for_pypi_links_to_files_of_the_repository(tmp_path, monkeypatch):
    tomllib = pytest.importorskip("tomllib")
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "README.md", tmp_path)
    Path("pyproject.toml").write_text('[project]\nreadme = "README.md"\nname = "driveops"\n')
    runpy.run_path(str(TOOLS / "pypi_page.py"))["main"](REPOSITORY, "v1")

    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    assert (project["name"], project["urls"]["Source"]) == ("driveops", REPOSITORY)
    page = Path(project["readme"]).read_text(encoding="utf-8")
    assert not re.findall(r'\]\((?!https://|#).*|(?:src|href)="(?!https://).*', page)
    links = re.findall(rf"{REPOSITORY}/(\w+)/v1/([^)#]+)", page)
    assert {view for view, _ in links} == {"blob", "raw"}
    for view, path in links:
        assert (ROOT / path).exists()
        assert (view == "raw") == path.endswith((".png", ".svg"))


@linux_only("it needs bash")
@pytest.mark.parametrize(("size", "status"), [(100 * 2**20, 0), (100 * 2**20 + 1, 1)])
def test_a_file_that_pypi_would_refuse(tmp_path, size, status):
    with (tmp_path / "driveops.whl").open("wb") as wheel:
        wheel.truncate(size)
    assert subprocess.run(["bash", TOOLS / "check_size.sh", tmp_path], check=False).returncode == status


@linux_only("it makes a symbolic link")
def test_the_sdist_leaves_out_what_else_lies_in_a_checkout(tmp_path, monkeypatch):
    backend = pytest.importorskip("scikit_build_core.build")
    monkeypatch.chdir(tmp_path)
    shipped = {"pyproject.toml", "README.md", "LICENSE", "NOTICE"}
    for name in shipped:
        shutil.copy(ROOT / name, name)
    shutil.copytree(ROOT / "licenses", "licenses")
    Path("weights.pth").touch()
    Path("build").mkdir()
    Path("build/drive").symlink_to(ROOT / "docs")
    searched, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: searched.append(str(folder)) or scandir(folder))

    with tarfile.open(Path("dist", backend.build_sdist("dist"))) as sdist:
        assert {Path(name).parts[1] for name in sdist.getnames()} == {*shipped, "licenses", "PKG-INFO"}
    assert any("licenses" in folder for folder in searched)
    assert not any("drive" in Path(folder).parts for folder in searched)


PRINTED = "-- driveops: no CUDA kernels\n[1/2] Building a.o\nerror: in b.cpp\n"
# It runs in a session of its own, with the terminal that it is given or with none.
BUILD = f"""
import fcntl, os, sys, termios, build_backend
if len(sys.argv) > 1:
    fcntl.ioctl(os.open(sys.argv[1], os.O_RDWR), termios.TIOCSCTTY, 0)
with build_backend._progress():
    os.write(1, {PRINTED.encode()!r})
    sys.exit(3)
"""


@linux_only("the terminal must outlive its session")
@pytest.mark.parametrize("has_terminal", [False, True])
def test_a_build_shows_its_progress_and_keeps_its_output(has_terminal):
    pytest.importorskip("scikit_build_core")
    screen, terminal = os.openpty()
    command = [sys.executable, "-B", "-c", BUILD, *[os.ttyname(terminal)] * has_terminal]
    run = subprocess.run(command, cwd=TOOLS, start_new_session=True, capture_output=True, check=False)
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)
    assert (run.returncode, run.stdout.decode()) == (3, PRINTED)
    assert (b"no CUDA kernels" in shown) == (b"[1/2]" in shown) == has_terminal
    assert b"error" not in shown
