"""For tests that cannot run on every operating system that has a wheel."""

import sys

import pytest


def linux_only(reason):
    return pytest.mark.skipif(sys.platform != "linux", reason=f"only on Linux: {reason}")


needs_gloo = linux_only("gloo finds no device under Wine with torch 2.10, and has not been tried on macOS")
