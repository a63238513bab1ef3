"""A torch that lacks a private name costs speed, and neither the import nor a result."""

import re
import runpy
import subprocess
import sys
from functools import reduce
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import forward_ad

from driveops import _torch_internals
from driveops._operator import SCHEMAS

pytestmark = pytest.mark.cpu

PACKAGE = Path(_torch_internals.__file__).resolve().parent
SOURCES = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
PRIVATE = sorted({name for text in SOURCES.values() for name in re.findall(r'private\(\s*"([\w.]+)"', text)})


def without(path):
    """The module's names, as it would define them on a torch that lacks this one."""
    *owners, name = path.split(".")
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(reduce(getattr, owners, torch), name, raising=False)
        return SimpleNamespace(**runpy.run_path(_torch_internals.__file__))


def test_no_other_module_names_what_is_private():
    pattern = re.compile(
        r"\b(torch|forward_ad)(\.\w+)*\._[a-zA-Z]\w*|from torch\S* import .*\b_\w+"
        r"|torch\.\w+Type\b|(?<!driveops)\._(op|opname|schema|version|backward_cls)\b|fx\.experimental"
    )
    found = [
        f"{path.relative_to(PACKAGE)}: {match[0]}"
        for path, text in SOURCES.items()
        if path.name != "_torch_internals.py"
        for match in pattern.finditer(text)
    ]
    assert found == []


def test_schemas_are_read_as_torch_reads_them():
    for name, schema in SCHEMAS.items():
        own = getattr(torch.ops.driveops, name).default._schema
        expected = [(argument.name, str(argument.type)) for argument in own.arguments], len(own.returns)
        assert ([(each.name, each.python_type) for each in schema.arguments], schema.num_results) == expected


def test_transforms_are_noticed():
    is_active = without("_C._are_functorch_transforms_active").are_functorch_transforms_active
    seen = [is_active()]
    for transform in torch.func.grad, torch.vmap, torch.func.functionalize:
        transform(lambda x: seen.append(is_active()) or x.sum())(torch.ones(1))
    assert seen == [False, True, True, True]


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_tracing_is_noticed():
    is_tracing = without("_C._is_tracing").is_tracing
    assert not is_tracing()
    if hasattr(torch.jit, "trace"):
        assert (
            torch.jit.trace(lambda x: x + int(is_tracing()), torch.ones(1), check_trace=False)(torch.ones(1))
            == 2
        )


def test_settings_are_read(monkeypatch):
    allows_tf32 = without("_C._get_fp32_precision_getter").allows_tf32
    for precision in "tf32", "ieee":
        monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision=precision))
        assert allows_tf32() == (precision == "tf32")
    with torch.autocast("cpu"):
        assert without("_C._is_any_autocast_enabled").is_any_autocast_enabled()
    monkeypatch.setattr(torch.cuda, "current_stream", lambda index: SimpleNamespace(cuda_stream=7 + index))
    assert without("_C._cuda_getCurrentRawStream").current_raw_stream(1) == 8
    monkeypatch.delattr(forward_ad, "_current_level")
    assert _torch_internals.forward_mode_level() >= 0


def test_an_assertion_still_fails():
    assert_async = without("_assert_async").assert_async
    assert_async(torch.tensor(True), "holds")
    with pytest.raises(RuntimeError, match="fails"):
        assert_async(torch.tensor(False), "fails")


# The names come back after the import, because this torch's own Python needs them.
LACKING_ALL = """
import sys, pytest, torch
from functools import reduce
with pytest.MonkeyPatch.context() as patch:
    for *owners, name in (path.split(".") for path in sys.argv[1:]):
        patch.delattr(reduce(getattr, owners, torch), name, raising=False)
    import driveops, driveops.compat._torch_npu.patches
from driveops.cli.main import main
assert main(["check", "--device", "cpu", "bev_pool"]) == 0

pool = lambda x: driveops.bev_pool(x, torch.zeros(2, 4).long(), (1, 1, 1, 1)).square().sum()
assert torch.func.grad(pool)(torch.ones(2, 1)).tolist() == [[4], [4]]
layer = driveops.sparse.SubMConv3d(1, 1, 3, bias=False)
sites = driveops.sparse.SparseConvTensor(torch.ones(1, 1), torch.zeros(1, 4).int(), (2, 2, 2), 1)
assert layer(sites).features == layer.weight[0, 1, 1, 1]

driveops.compat.install()
import torch_npu
assert torch.nn.Linear(1, 1).to("npu")(torch.ones(1, device="npu").to("npu")).sum().backward() is None
"""


def test_operators_work_without_any_of_them():
    removable = [name for name in PRIVATE if name != "_C.TensorBase.to"]  # of an immutable type
    assert len(removable) > 10
    command = sys.executable, "-c", LACKING_ALL, *removable, "IntType", "FloatType", "ListType"
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
