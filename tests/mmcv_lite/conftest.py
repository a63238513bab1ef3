import importlib

import pytest

import driveops.compat


@pytest.fixture(scope="session")
def ops():
    driveops.compat.install()
    return importlib.import_module("mmcv.ops")
