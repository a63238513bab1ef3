"""A program that works without the drop-in works with it: its compiled modules, and libraries' probes."""

import importlib
import inspect
import multiprocessing
import os
import sys
import tempfile
import textwrap

import pytest
import torch
from systems import linux_only

import driveops.compat
from driveops import interop
from driveops.compat import _gpus, _notices
from driveops.compat._ecosystems import discover

EXTENSIONS = {
    f"project.{extension.name}" if extension.may_be_forked else extension.name: [
        name for source in extension.sources for name in importlib.import_module(source).__all__
    ]
    for record in discover().values()
    for extension in record.extensions
    if not extension.is_top_level  # for which the Python files here would not pass as compiled
}
VENDORED = [name for name in EXTENSIONS if name.startswith("project.")]
ON_HOST = {each.name for record in discover().values() for each in record.extensions if each.on_host}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module, and the packages above it. Real ones of those names are set aside."""
    roots = "project", "mmcv", "mmdet3d", "pcdet", "library"

    def forget():
        names = [name for name in sys.modules if name.partition(".")[0] in roots]
        return {name: sys.modules.pop(name) for name in names}

    def write_module(name, text="", folder="work"):
        path = tmp_path / folder
        for package in name.split(".")[:-1]:
            path /= package
            path.mkdir(exist_ok=True)
            (path / "__init__.py").write_text("__version__ = '2.1.0'")
        (path / f"{name.rpartition('.')[2]}.py").write_text(textwrap.dedent(text))
        importlib.invalidate_caches()

    for folder in "work", "site-packages":
        (tmp_path / folder).mkdir()
        monkeypatch.syspath_prepend(tmp_path / folder)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # for a spawned process
    os.environ.pop(_notices.JOB, None)
    _gpus.gpu_obstacle.cache_clear()
    real = forget()
    yield write_module
    forget()
    sys.modules.update(real)
    _gpus.gpu_obstacle.cache_clear()


@pytest.fixture
def machine(monkeypatch):
    """Pretends to have a GPU. Gives the list of questions that reached CUDA in this process."""

    def pretend(problem="", gpu=(8, 6), built=("sm_80",)):
        asked = []
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: asked.append(index) or gpu)
        monkeypatch.setattr(interop, "cuda_architectures", lambda: list(built))
        monkeypatch.setattr(interop, "cuda_problem", lambda: asked.append("driver") or problem)
        return asked

    return pretend


def compile_(write, name):
    write(name, " = ".join([*EXTENSIONS[name], "_extra", "lambda *arguments: 'compiled'"]))


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize("name", [name for name in EXTENSIONS if name not in ON_HOST])
def test_a_compiled_module_stays_where_our_kernels_cannot_run(write, machine, name, imported):
    machine("driveops: there are no kernels", built=())
    compile_(write, name)
    if imported:
        importlib.import_module(name)
    driveops.compat.install()
    module = importlib.import_module(name)
    assert {getattr(module, function).__module__ for function in EXTENSIONS[name]} == {name}
    assert driveops.compat.report()[name].endswith("cannot run here: there are no kernels.")


@pytest.mark.parametrize(
    ("setting", "obstacle"),
    [
        ({}, ""),
        ({"problem": "driveops: old driver"}, "old driver"),
        ({"gpu": (8, 7)}, "the kernels were built for sm_80, and a GPU is sm_87"),
        (
            {"gpu": (7, 0), "built": ["compute_75"]},
            "the kernels were built for compute_75, and a GPU is sm_70",
        ),
        ({"gpu": (11, 0), "built": ["compute_75"]}, ""),
    ],
)
@linux_only("the others have no CUDA kernels")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_gpu_is_asked_in_a_fork(write, machine, setting, obstacle):
    asked = machine(**setting)
    assert _gpus.gpu_obstacle() == obstacle
    assert not asked


def test_a_module_that_does_not_load_is_replaced_all_the_same(write, machine):
    machine("there are no kernels", built=())
    write("mmcv._ext", "raise ImportError('undefined symbol: c10')")
    driveops.compat.install()
    assert importlib.import_module("mmcv._ext").nms.__module__.startswith("driveops.")


def test_the_wrappers_of_a_module_that_stays_are_not_patched(write, machine):
    machine("there are no kernels", built=())
    compile_(write, "mmcv._ext")
    triggers = [patch.trigger for patch in discover()["mmcv"].patches]
    wrappers = [name for name in triggers if name.startswith(("mmcv.", "mmdet3d."))]
    for name in wrappers:
        write(name, "__import__('mmcv._ext')")
    driveops.compat.install()
    for name in wrappers:
        assert [each for each in vars(importlib.import_module(name)) if not each.startswith("__")] == []
    assert set(driveops.compat.report()) == {"mmcv._ext"}


@pytest.mark.parametrize("name", EXTENSIONS)
def test_only_a_module_that_is_set_aside_is_named(write, capsys, name):
    write(f"{name.rpartition('.')[0]}.wrapper")
    driveops.compat.install()
    importlib.import_module(name)
    assert capsys.readouterr().err == ""
    del sys.modules[name]
    compile_(write, name)
    importlib.import_module(name)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"driveops: {name}: ")
    assert "set aside" in line
    assert "set aside" in driveops.compat.report()[name]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "method",
    [
        pytest.param("fork", marks=linux_only("the others spawn their workers")),
        pytest.param("spawn", marks=pytest.mark.slow),
    ],
)
def test_a_job_says_a_line_once(write, capfd, method):
    driveops.compat.install()
    for _ in range(2):
        worker = multiprocessing.get_context(method).Process(target=_notices.say_once, args=["first"])
        worker.start()
        worker.join()
    _notices.say_once("first")
    os.environ["RANK"] = "1"
    _notices.say_once("second")
    assert capfd.readouterr().err.splitlines() == ["driveops: first"]


@pytest.mark.parametrize("name", VENDORED)
def test_a_fork_keeps_the_functions_that_it_changed_or_added(write, name):
    compile_(write, name)
    driveops.compat.install()
    module = importlib.import_module(name)
    assert module._extra() == "compiled"
    assert not hasattr(module, "absent")
    for function in EXTENSIONS[name]:
        count = len(inspect.signature(getattr(module, function)).parameters)
        assert getattr(module, function)(*[torch.ones(1)] * (count + 1)) == "compiled"


def test_a_forks_forward_pass_gets_its_own_backward_pass(write, aggregation_inputs):
    compile_(write, "project.deformable_aggregation_ext")
    driveops.compat.install()
    module, inputs = importlib.import_module("project.deformable_aggregation_ext"), aggregation_inputs
    gradients = (
        driveops.deformable_aggregation(*inputs),
        *(torch.zeros_like(inputs[index]) for index in (0, 3, 4)),
    )
    assert module.deformable_aggregation_forward(*inputs, "max") == "compiled"
    assert module.deformable_aggregation_backward(*inputs, *gradients) == "compiled"


def test_another_accelerator_is_an_obstacle(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("xpu"))
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    assert _gpus.gpu_obstacle.__wrapped__() == "torch has a device of type xpu"


def test_a_fork_with_other_shapes_is_not_taken_for_sparse4ds(write, aggregation_inputs):
    """This one has the maps unpacked, as `[B, K, H, W, C]`."""
    name = "project.deformable_aggregation_ext"
    tables = torch.tensor([[2, 2], [2, 2]]), torch.tensor([0, 4])
    inputs = torch.ones(2, 2, 4, 2, 2), *tables, torch.rand(2, 2, 2, 2), torch.ones(2, 2, 2, 2, 2)
    gradients = torch.ones(2, 2, 2), *(torch.zeros_like(inputs[index]) for index in (0, 3, 4))
    write("project.wrapper")
    driveops.compat.install()
    module = importlib.import_module(name)
    with pytest.raises(ValueError, match=r"features must be \[B, S, C\]"):
        module.deformable_aggregation_forward(*inputs)
    with pytest.raises(ValueError, match="must be"):
        module.deformable_aggregation_backward(*inputs, *gradients)

    compile_(write, name)
    module = importlib.import_module(sys.modules.pop(name).__name__)
    assert module.deformable_aggregation_forward(*inputs) == "compiled"
    assert module.deformable_aggregation_backward(*inputs, *gradients) == "compiled"
    assert (
        "Left in place after all, as the contract of its deformable_aggregation_forward"
        in driveops.compat.report()[name]
    )

    # Once a call has shown the contract to be ours, a bad one is an error.
    module = importlib.import_module(sys.modules.pop(name).__name__)
    expected = driveops.reference.deformable_aggregation(*aggregation_inputs)
    torch.testing.assert_close(module.deformable_aggregation_forward(*aggregation_inputs), expected)
    with pytest.raises(ValueError, match="features must be"):
        module.deformable_aggregation_forward(*inputs)


def test_a_package_that_shares_the_name_is_left_alone(write):
    write("project.bev_pool_v2_ext.wrapper", "OWN = True")
    driveops.compat.install()
    assert importlib.import_module("project.bev_pool_v2_ext.wrapper").OWN


PROBES = {
    "try": "try:\n import PACKAGE\n found = True\nexcept ImportError:\n found = False",
    "suppress": "from contextlib import *\nfound = 0\nwith suppress(Exception):\n import PACKAGE\n found = 1",
    "find_spec": """
        import importlib.util
        def is_npu_available():
            if importlib.util.find_spec("PACKAGE") is None:
                return False
            import PACKAGE
            return True
        found = is_npu_available()
    """,
    "by message": """
        try:
            import PACKAGE as found
        except ImportError as error:
            found = None
            if "PACKAGE" not in str(error):
                raise
    """,
    "dispatcher": "try:\n import PACKAGE\n found = True\nexcept ImportError:\n found = dispatcher = False",
    "helper": "from library.imports import exists\nfound = exists('PACKAGE')",
}


@pytest.mark.parametrize("folder", ["site-packages", "work"])
@pytest.mark.parametrize("package", ["torch_npu", "mx_driving"])
@pytest.mark.parametrize("probe", PROBES)
def test_a_probe_changes_nothing(write, probe, package, folder):
    write(
        "library.imports",
        "def exists(name):\n try: return bool(__import__(name))\n except: return False",
        folder,
    )
    write("library.device", PROBES[probe].replace("PACKAGE", package), folder)
    driveops.compat.install()
    found = importlib.import_module("library.device").found
    assert bool(found) == (package == "mx_driving" and folder == "work")  # a project gets the operators
    assert not torch.overrides.has_torch_function((torch.ones(1),))
    assert not hasattr(torch, "npu")
    assert "torch_npu" not in sys.modules
    importlib.import_module("torch_npu")
    assert torch.ones(1, device="npu") == 1


def test_a_library_may_look_for_the_packages_in_a_table(write):
    write("library.constants", "NAMES = 'torch_npu', 'mx_driving'", "site-packages")
    code = """
        import contextlib, importlib.util
        from .constants import NAMES
        found = [*map(importlib.util.find_spec, NAMES)]
        for name in NAMES:
            with contextlib.suppress(ImportError):
                found.append(importlib.import_module(name))
    """
    write("library.device", code, "site-packages")
    driveops.compat.install()
    assert importlib.import_module("library.device").found == [None, None]


def test_a_library_may_try_its_own_backend(write):
    write("library.backend", "import torch_npu", "site-packages")
    write("library.device", "try: from . import backend\nexcept ImportError: backend = None", "site-packages")
    driveops.compat.install()
    assert importlib.import_module("library.device").backend is None


@pytest.mark.parametrize(
    ("folder", "text"),
    [
        ("site-packages", "import torch_npu"),
        ("site-packages", "try: import mx_driving\nexcept ImportError: raise SystemExit('needs Ascend')"),
        ("work", "try: import torch_npu\nexcept ImportError: pass\nDEVICE = 'npu:0'"),
        ("work", "try: import mx_driving\nexcept ImportError: pass\nmove = lambda x: x.npu()"),
    ],
)
def test_code_that_needs_the_device_gets_it(write, folder, text):
    write("project.model", text, folder)
    driveops.compat.install()
    importlib.import_module("project.model")
    assert torch.ones(1, device="npu") == 1
