"""For tests that cannot run on every operating system that has a wheel."""

import sys

import pytest


def linux_only(reason):
    return pytest.mark.skipif(sys.platform != "linux", reason=f"only on Linux: {reason}")
