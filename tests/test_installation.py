"""The loaded library: instruction sets, symbols and imports."""

import ctypes
import importlib.util
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from systems import linux_only

import driveops
from driveops._native import select_isa, supported_isas


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


@linux_only("/proc names the processor's features")
def test_supported_sets_follow_the_processor():
    if platform.machine() == "aarch64":
        assert supported_isas() == ["neon"]
    else:
        flags = Path("/proc/cpuinfo").read_text().split()
        assert supported_isas() == [
            "baseline",
            *["avx2"] * ("avx2" in flags),
            *["avx512"] * ("avx512vl" in flags),
        ]


def test_the_environment_forces_a_set_and_import_loads_no_extras():
    extras = "{'driveops.compat', 'driveops.cli', 'driveops_testing'} & {*sys.modules}"
    code = f"import sys, driveops; print(driveops._native.select_isa(), {extras})"
    assert python(code, DRIVEOPS_ISA=supported_isas()[0]).stdout == f"{supported_isas()[0]} set()\n"


@pytest.mark.parametrize(
    ("command", "loads"), [("run", False), ("info", False), ("demo", False), ("check", True), ("bench", True)]
)
@pytest.mark.slow
def test_only_check_and_bench_load_the_testing_package(command, loads):
    code = (
        "import atexit, sys; from driveops.cli.main import main;"
        f"atexit.register(lambda: print('driveops_testing' in sys.modules)); main(['{command}', '--help'])"
    )
    assert python(code).stdout.splitlines()[-1] == str(loads)


def test_an_unknown_set_is_an_error_that_lists_the_choices():
    message = f"DRIVEOPS_ISA must be one that this processor runs ({', '.join(supported_isas())}), got mmx"
    code = "import torch, driveops; driveops.anchor_response_flags(torch.zeros(1, 4), 1, 1, 1)"
    assert f"ValueError: driveops: {message}" in python(code, DRIVEOPS_ISA="mmx").stderr
    with pytest.raises(ValueError, match="got mmx"):
        select_isa("mmx")


@pytest.mark.parametrize("package", ["driveops", "driveops_onnxruntime", "driveops_testing"])
def test_the_packages_are_marked_as_typed(package):
    assert Path(importlib.util.find_spec(package).origin).with_name("py.typed").is_file()


@pytest.mark.release
def test_the_release_wheel_has_the_nodes_for_onnx_runtime():
    assert ctypes.CDLL(driveops.onnx.library_path()).RegisterCustomOps
