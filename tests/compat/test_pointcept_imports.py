"""What lets Pointcept be imported with nothing compiled, on small look-alikes of its modules."""

import importlib
import sys

import pytest
import torch

import driveops.compat

UNCOMPILED = "pointops", "torch_cluster"
SCRIPTING = "import torch\n@torch.jit.script\ndef double(x):\n    return 2 * x\n"


@pytest.fixture
def load(write):
    def load_module(name, text):
        write(f"{name.replace('.', '/')}.py", text)
        driveops.compat.install(only="pointcept")
        return importlib.import_module(name)

    return load_module


@pytest.mark.parametrize("package", UNCOMPILED)
def test_pointcept_can_import_it_and_a_call_says_what_is_missing(load, package):
    model = load("pointcept.model", f"import {package}\nforward = lambda: {package}.knn()")
    with pytest.raises(AttributeError, match=rf"{package}\.knn is not provided"):
        model.forward()


@pytest.mark.parametrize("package", UNCOMPILED)
def test_other_code_and_a_probe_find_nothing(load, package):
    with pytest.raises(ModuleNotFoundError, match=package):
        load("other", f"import {package}")
    probe = f"try:\n    import {package} as found\nexcept ImportError:\n    found = None"
    assert load("pointcept.tester", probe).found is None


@pytest.mark.parametrize("package", UNCOMPILED)
def test_a_real_one_is_left_alone(write, load, package):
    write(f"{package}.py", "knn = 7")
    assert load("pointcept.model", f"from {package} import knn").knn == 7
    assert driveops.compat.report() == {}


def test_torch_geometric_does_not_find_the_empty_torch_cluster(load):
    empty = load("pointcept.model", "import torch_cluster").torch_cluster
    probe = "from importlib.util import find_spec\nfound = find_spec('torch_cluster')"
    assert load("torch_geometric.typing", probe).found is None
    assert sys.modules["torch_cluster"] is empty


def test_a_scripted_function_stays_python_where_torch_cannot_script(load, monkeypatch):
    monkeypatch.delattr(torch.jit, "script", raising=False)
    assert load("pointcept.models.sgiformer.loss", SCRIPTING).double(3) == 6
    assert not hasattr(torch.jit, "script")


def test_it_is_scripted_where_torch_can(load, monkeypatch):
    monkeypatch.setattr(torch.jit, "script", lambda _: "scripted", raising=False)
    assert load("pointcept.models.sgiformer.loss", SCRIPTING).double == "scripted"
    assert torch.jit.script(None) == "scripted"
