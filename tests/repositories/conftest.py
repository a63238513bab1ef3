"""The checkouts and the other material of `make test-repositories`, which sets the variables."""

import os
import subprocess
from pathlib import Path

import pytest
from repositories.kitti_set import FRAMES

_PICTURES = "!*.gif", "!*.png"  # of the READMEs, which a checkout need not have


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


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """Gives a repository's committed files alone, in a new folder where its scripts may write."""

    def clone_of(name):
        source, folder = _folder_named_by("REPOSITORIES", name) / name, tmp_path_factory.mktemp(name)
        subprocess.run(["git", "clone", "--quiet", "--shared", "--no-checkout", source, folder], check=True)
        for command in ["sparse-checkout", "set", "--no-cone", "/*", *_PICTURES], ["checkout", "--quiet"]:
            subprocess.run(["git", *command], cwd=folder, check=True)
        return folder

    return clone_of


@pytest.fixture(scope="session")
def openpcdet(clone):
    return clone("OpenPCDet")


@pytest.fixture(scope="session")
def pointcept(clone):
    return clone("Pointcept")


@pytest.fixture(scope="session")
def mmdetection3d(clone):
    return clone("mmdetection3d")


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
