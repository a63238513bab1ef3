"""`driveops install` and what `driveops info` says of the libraries that it finds."""

import importlib
import io
import subprocess
import sys
import tarfile

import pytest
from systems import linux_only

from driveops.cli import install
from driveops.cli.main import main
from driveops.cli.stacks import survey
from driveops.cli.stacks.table import STACKS

pytestmark = pytest.mark.cpu

LIBRARIES = {library.module for stack in STACKS.values() for library in stack.libraries}


@pytest.fixture
def place(tmp_path, monkeypatch):
    """Puts libraries on a path without any others. Each raises if it is imported."""

    tmp_path = tmp_path / "site-packages"
    tmp_path.mkdir()

    def place_libraries(**versions):
        for module, version in versions.items():
            (tmp_path / module).mkdir()
            (tmp_path / module / "__init__.py").write_text("raise AssertionError")
            (tmp_path / module / "version.py").write_text(f"__version__ = '{version}'")
        importlib.invalidate_caches()

    monkeypatch.setattr(sys, "path", [str(tmp_path), *(each for each in sys.path if "-packages" not in each)])
    for module in LIBRARIES | {"cv2", "open3d"}:
        monkeypatch.delitem(sys.modules, module, raising=False)
    distribution(tmp_path.parent, "torch", "2.10.0+cu128")
    return place_libraries


def distribution(folder, name, version, module=""):
    info = folder / "site-packages" / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (info / "top_level.txt").write_text(module or name)


@pytest.fixture
def pip_calls(monkeypatch):
    calls = []
    monkeypatch.setattr(install, "_pip_install", lambda arguments, environment=None: calls.append(arguments))
    return calls


def info(capsys):
    assert main(["info"]) == 0
    return [" ".join(line.split()) for line in capsys.readouterr().out.split("\n\n", 1)[1].splitlines()]


def test_info_with_no_library(place, capsys):
    assert info(capsys)[0].startswith("No OpenMMLab library or OpenPCDet is here")


@pytest.mark.parametrize(
    ("versions", "stack"),
    [
        ({"mmcv": "1.7.2"}, "mmdet3d-1.0"),
        ({"mmcv": "1.7.1", "mmdet3d": "0.17.2"}, "mmdet3d-0.17"),
        ({"mmcv": "1.7.2", "mmdet3d": "1.0.0rc4"}, "mmdet3d-1.0"),
        ({"mmcv": "2.2.0", "mmdet": "3.3.0"}, "mmdet3d-1.4"),
        ({"mmcv": "1.7.2", "mmengine": "0.10.7"}, "mmdet3d-1.0"),
        ({"pcdet": "0.6.0"}, "openpcdet"),
    ],
)
def test_info_names_the_stack_of_served_libraries(place, capsys, versions, stack):
    place(**versions)
    lines = info(capsys)
    assert {
        f"{module} {version}, served" for module, version in versions.items() if module != "mmengine"
    } <= set(lines)
    assert f"Run `driveops install {stack}` for what is missing." in lines


def test_info_reads_a_checkout_that_was_never_built(place, tmp_path):
    place(pcdet="")
    (tmp_path / "site-packages/pcdet/version.py").unlink()
    assert survey.found_version("pcdet") == survey.UNKNOWN
    (tmp_path / "site-packages/setup.py").write_text("version = '0.6.0+%s' % commit()")
    assert survey.found_version("pcdet") == "0.6.0"


def test_another_version_is_named_and_never_replaced(place, tmp_path, capsys, pip_calls):
    place(mmcv="1.4.0", mmdet="2.14.0", mmdet3d="0.17.1")
    distribution(tmp_path, "mmcv-full", "1.4.0", "mmcv")
    distribution(tmp_path, "mmdet", "2.28.2")  # which the checkout hides
    sys.path.append(str(tmp_path))
    checkout = (tmp_path / "site-packages/mmdet").rename(tmp_path / "mmdet")
    removal = f"run `pip uninstall mmcv-full` and take {checkout} off Python's path"
    lines = info(capsys)
    assert f"mmdet 2.14.0, not served: mmdet3d-0.17 needs 2.28.* ({checkout})" in lines
    assert "mmcv 1.4.0, not served: mmdet3d-0.17 needs 1.7.*" in lines
    assert f"In a new environment, run `driveops install mmdet3d-0.17`. Here, first {removal}." in lines
    assert main(["install", "mmdet3d-0.17"]) == 2
    assert removal in capsys.readouterr().err
    assert pip_calls == []


def test_info_names_a_pin_that_is_not_met(place, tmp_path, capsys):
    place(mmcv="1.7.2")
    distribution(tmp_path, "pytorch-lightning", "2.5.0")
    distribution(tmp_path, "torchmetrics", "0.2.0")
    assert "`pip install --no-deps pytorch-lightning==1.2.5`" in "".join(info(capsys))


def test_install_adds_only_what_is_missing_and_keeps_torch(place, tmp_path, pip_calls):
    place(mmcv="1.7.1", cv2="4.0")
    distribution(tmp_path, "numba", "0.60")
    assert main(["install", "--dry-run", "mmdet3d-0.17"]) == 0
    assert pip_calls == []
    assert main(["install", "mmdet3d-0.17"]) == 0
    packages, wheels, sources = pip_calls
    assert {"torch==2.10.0+cu128", "torchvision"} <= set(packages)
    assert not {"numba", "opencv-python-headless"} & set(packages)
    assert {"--no-deps", "--ignore-installed", "mmdet==2.28.2", "nuscenes-devkit"} <= set(wheels)
    assert [each for each in sources if not each.startswith("--")] == ["mmdet3d==0.17.1"]


def test_install_does_not_write_over_another_open3d(place, tmp_path, pip_calls):
    assert main(["install", "pointcept"]) == 0
    place(open3d="0.18.0")
    distribution(tmp_path, "open3d", "0.18.0")
    assert main(["install", "pointcept"]) == 0
    without, beside = map(set, pip_calls)
    assert without - beside == {"open3d-cpu==0.19.0"}
    assert survey.unmet_pins(STACKS["pointcept"].packages) == []


def test_a_source_release_is_installed_without_running_its_setup(tmp_path, monkeypatch):
    files = {
        "PKG-INFO": "Metadata-Version: 2.1\nName: aged\nVersion: 1.0rc6\nRequires-Dist: numba==0.53\n",
        "setup.py": "raise SystemExit('the setup ran')",
        "aged/__init__.py": "",
        "aged/.mim/configs/base.py": "lr = 0.1",
        "tests/test_aged.py": "",
    }
    with tarfile.open(tmp_path / "aged-1.0rc6.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"aged-1.0rc6/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    for name, value in ("NO_INDEX", 1), ("FIND_LINKS", tmp_path), ("TARGET", tmp_path / "site"):
        monkeypatch.setenv(f"PIP_{name}", str(value))
    install.install_without_setup(["aged==1.0rc6"])
    assert {path.name for path in (tmp_path / "site").iterdir()} == {"aged", "aged-1.0rc6.dist-info"}
    assert (tmp_path / "site/aged/.mim/configs/base.py").read_text() == "lr = 0.1"
    assert next(importlib.metadata.distributions(path=[str(tmp_path / "site")])).requires is None

    with pytest.raises(OSError, match="pip failed"):
        install.install_without_setup(["aged==2"])


@linux_only("it needs bash and `python3`")
def test_a_launcher_script_gets_this_python_and_driveops(tmp_path):
    (tmp_path / "train.sh").write_text(
        'python3 -c "import sys, spconv; print(sys.prefix, spconv.__doc__)" && echo $2'
    )
    command = [sys.executable, "-m", "driveops", "run", "--force", "spconv", "train.sh", "one", "two"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert printed == f"{sys.prefix} driveops' stand-in for spconv.\ntwo\n"
