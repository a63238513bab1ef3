"""Devices without kernels. Each test changes torch for good, and so has a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.cpu

# A CPU tensor, sent to the kernel of the CUDA key, shows whose that is.
ON_ROCM = """
import re, warnings, torch
torch.version.cuda, torch.version.hip = None, "7.0"
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import driveops
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    print(torch.ops.driveops.rank_in_group.default.redispatch(keys, torch.tensor([4, 7, 4])).tolist())
print([str(each.message)[:25] for each in caught])
tables = [torch._C._dispatch_dump(f"driveops::{name}") for name in driveops._operator.SCHEMAS]
print(all(re.search(r"^CUDA: registered at \\S+_operator.py", table, re.MULTILINE) for table in tables))
"""


@pytest.mark.slow
def test_on_a_stand_in_device():
    script = "import stand_in_device, pytest; raise SystemExit(pytest.main(['-q', 'test_on_stand_in.py']))"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).with_name("other_devices"), check=True)


@pytest.mark.slow
def test_rocm_gets_the_copies_in_place_of_the_cuda_kernels():
    lines = subprocess.check_output([sys.executable, "-c", ON_ROCM], text=True).splitlines()
    assert lines == ["[0, 0, 1]", "['driveops has kernels only']", "True"]
