"""The checkouts and the other material of `make test-repositories`, which sets the variables."""

import os
import subprocess
from pathlib import Path

import pytest
from repositories.kitti_set import FRAMES


def pytest_ignore_collect(collection_path):
    """The other files are programs that import the checkouts, so they cannot be searched for doctests."""
    return True if collection_path.suffix == ".py" and not collection_path.name.startswith("test_") else None


def _folder_named_by(variable, member):
    folder = os.environ.get(variable)
    if not folder or not Path(folder, member).exists():
        pytest.fail(
            f"{variable} must name a folder that holds {member}, but is {folder!r}. "
            "With the variable unset, `make test-repositories` fetches one.",
            pytrace=False,
        )
    return Path(folder).resolve()


def _clone(variable, package, tmp_path_factory):
    """The committed files alone, in a folder where the scripts may write."""
    source, clone = _folder_named_by(variable, package), tmp_path_factory.mktemp(variable.lower())
    git = ["git", "-c", "advice.detachedHead=false"]
    subprocess.run([*git, "clone", "--quiet", "--shared", source, clone], check=True)
    return clone


@pytest.fixture(scope="session")
def openpcdet(tmp_path_factory):
    return _clone("OPENPCDET", "pcdet", tmp_path_factory)


@pytest.fixture(scope="session")
def pointcept(tmp_path_factory):
    return _clone("POINTCEPT", "pointcept", tmp_path_factory)


@pytest.fixture(scope="session")
def mmdetection3d(tmp_path_factory):
    return _clone("MMDETECTION3D", "mmdet3d", tmp_path_factory)


@pytest.fixture(scope="session")
def real_spconv():
    """The folder that a program needs on its path to import spconv's own CPU build."""
    return _folder_named_by("REAL_SPCONV", "spconv")


@pytest.fixture(scope="session")
def frames():
    """The folder of the real frames, `kitti` and `nuscenes`."""
    for name in ("kitti", "nuscenes"):
        if not (FRAMES / name / "frame.json").is_file():
            pytest.fail(
                f"{FRAMES / name} must hold a real frame, as docs/formats.md describes", pytrace=False
            )
    return FRAMES
