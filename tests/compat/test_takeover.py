"""How `install()` and `driveops run` step into real packages, here small ones made for the test."""

import importlib
import importlib.util
import pkgutil
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest

import driveops.compat
from driveops.cli.main import main
from driveops.compat._install import reach_child_processes


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write_file(name, text=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    write_file("mmcv/__init__.py", "__version__ = '2.2.0'")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    yield write_file
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mmcv", "mmdet")]:
        del sys.modules[name]


def test_any_name_imports_and_an_unknown_one_says_so_when_called(write):
    driveops.compat.install()
    extension = importlib.import_module("mmcv._ext")
    assert extension.nms_rotated.__module__.startswith("driveops.")
    assert importlib.util.find_spec("mmcv._ext").loader is not None
    assert "nms_rotated" in driveops.compat.report()["mmcv._ext"]
    with pytest.raises(NotImplementedError, match=r"mmcv\._ext\.carafe_forward is not provided by driveops"):
        extension.carafe_forward(1)


@pytest.mark.parametrize("imported", [False, True])
def test_a_compiled_module_keeps_only_what_we_lack(write, imported):
    write("mmcv/_ext.py", "nms_rotated = carafe_forward = lambda: 'compiled'")
    early = importlib.import_module("mmcv._ext") if imported else None
    driveops.compat.install()
    extension = early or importlib.import_module("mmcv._ext")
    assert extension.carafe_forward() == "compiled"
    assert sys.modules["mmcv._ext"] is extension
    assert extension.nms_rotated.__module__.startswith("driveops.")


def test_a_module_compiled_for_another_torch_matters_only_when_it_is_needed(write):
    write("mmcv/_ext.py", "raise ImportError('undefined symbol: c10')")
    driveops.compat.install()
    extension = importlib.import_module("mmcv._ext")
    with pytest.raises(NotImplementedError, match="undefined symbol: c10"):
        extension.carafe_forward()


@pytest.mark.parametrize(("installed", "seen"), [("2.2.0", "2.1.0"), ("1.7.1", "1.7.1")])
def test_the_version_is_changed_only_while_it_is_checked(write, installed, seen):
    write("mmcv/__init__.py", f"__version__ = '{installed}'")
    write("mmdet/__init__.py", "import mmcv; SEEN = mmcv.__version__")
    driveops.compat.install()
    assert pkgutil.get_data("mmdet", "__init__.py").startswith(b"import mmcv")
    assert seen == importlib.import_module("mmdet").SEEN
    assert sys.modules["mmcv"].__version__ == installed
    assert type(sys.modules["mmdet"].__loader__) is type(sys.modules["mmcv"].__loader__)


def test_a_child_imports_nothing_until_it_needs_it_and_keeps_its_own_sitecustomize(write):
    write("sitecustomize.py", "MINE = True")
    reach_child_processes()
    code = "import sys, sitecustomize; print(sitecustomize.MINE, {'torch', 'driveops'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True set()\n"


def test_a_librarys_probe_imports_nothing_in_a_child(write, tmp_path, monkeypatch):
    write("site-packages/library.py", "try: import torch_npu\nexcept ImportError: pass")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    reach_child_processes()
    code = "import sys, library; print({'torch', 'driveops'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_run_reaches_torchruns_ranks_and_their_spawned_workers(write):
    script = write(
        "my folder/träin.py",
        """
        import sys, torch

        def owner(_):
            import mmcv._ext
            return mmcv._ext.nms_rotated.__module__.partition(".")[0]

        if __name__ == "__main__":
            loader = torch.utils.data.DataLoader(
                [0], num_workers=1, collate_fn=owner, multiprocessing_context="spawn"
            )
            print(sys.argv[1:], owner(0), *loader)
        """,
    )
    rendezvous = "--master-addr=127.0.0.1", "--standalone", "--local-addr=127.0.0.1"
    command = (
        "-m",
        "driveops",
        "run",
        "--report",
        "-m",
        "torch.distributed.run",
        *rendezvous,
        script,
        "--report",
        "a b",
    )
    finished = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert finished.stdout == "['--report', 'a b'] driveops driveops\n"
    assert finished.stderr.count("driveops: mmcv._ext: Supplies ") == 1


def test_run_keeps_the_path_the_arguments_and_the_exit_status(write, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'other'}:")  # the empty entry is the current folder
    write("project.py")
    script = write("tools/train.py", "import sys, project; print(sys.argv[1:]); sys.exit(3)")
    command = sys.executable, "-m", "driveops", "run", script, "-m", "--help"
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (finished.returncode, finished.stdout) == (3, "['-m', '--help']\n")


def test_other_import_hooks_are_tolerated(write):
    class Delegating:
        def find_spec(self, name, path, target=None):
            others = [finder for finder in sys.meta_path if finder is not self and finder is not old_style]
            return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)

    write("mmdet/__init__.py", "import mmcv._ext")
    driveops.compat.install()
    old_style = SimpleNamespace(find_module=lambda name, path: None)
    sys.meta_path[1:1] = Delegating(), old_style
    assert importlib.import_module("mmdet").mmcv._ext.nms_rotated.__module__.startswith("driveops.")


def test_run_needs_a_program(capsys):
    assert main(["run"]) == 2
    assert "a script, or -m and a module, must follow" in capsys.readouterr().err
