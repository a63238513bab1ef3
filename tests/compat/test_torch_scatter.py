"""The stand-in for torch_scatter, against a loop over the elements that follows the original's rules."""

import importlib
import math
import random
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
import torch

import driveops.compat

REDUCTIONS = ["sum", "mean", "max", "min"]


@pytest.fixture(autouse=True)
def _forget_the_stand_in():
    yield
    sys.modules.pop("torch_scatter", None)


@pytest.fixture
def ts():
    driveops.compat.install(only="torch_scatter")
    return importlib.import_module("torch_scatter")


def by_loop(src, group_of, dim, size, reduce, out=None, rounding="floor"):
    """The result, which autograd differentiates, and the positions. `group_of` gives None to drop one."""
    shape = (*src.shape[:dim], size, *src.shape[dim + 1 :])
    members = defaultdict(list)
    for element in np.ndindex(src.shape):
        members[(*element[:dim], group_of(element), *element[dim + 1 :])].append(element)
    result = src.new_zeros(shape) + 0 * src.sum() if out is None else out + 0 * src.sum()
    result, positions = result.to(src.dtype), torch.full(shape, src.shape[dim])
    for target in filter(members.__contains__, np.ndindex(shape)):
        if reduce in ("sum", "mean"):
            total = result[target] + sum(src[element] for element in members[target])
            count = len(members[target]) if reduce == "mean" else 1
            result[target] = total.div(count, rounding_mode=None if src.is_floating_point() else rounding)
            continue
        sign = 1 if reduce == "max" else -1
        best = -math.inf if out is None else sign * out[target].item()
        for element in members[target]:
            if sign * src[element].item() > best:
                best, result[target], positions[target] = (
                    sign * src[element].item(),
                    src[element],
                    element[dim],
                )
    return result, positions


def draw_source(rng, dtype):
    """With ties. Integers are too large for float64."""
    shape = [rng.choice([0, 1, 2, 3, 3, 4, 4]) for _ in range(rng.randint(1, 3))]
    dim = rng.randrange(len(shape))
    shape[dim] = rng.choice([0, 1, 5, 6, 7])
    src = torch.randint(-3, 4, shape)
    return (src * (2**57 + 1) if dtype == torch.int64 else (src / 4).to(dtype).requires_grad_()), dim


def at(index, element):
    """An index with the leading axes of the source, of which any may be 1."""
    return index[tuple(min(position, size - 1) for position, size in zip(element, index.shape, strict=False))]


def assert_same(result, expected, src):
    torch.testing.assert_close(result, expected, rtol=0, atol=1e-12)
    assert result.is_contiguous()
    if src.requires_grad:
        upstream = torch.randn_like(result)
        torch.testing.assert_close(*(torch.autograd.grad(each, src, upstream) for each in (result, expected)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_scatters(ts, reduce, dtype):
    rng = random.Random(0)
    for _ in range(40):
        src, dim = draw_source(rng, dtype)
        rank = rng.choice([1, rng.randint(dim + 1, src.ndim)])
        if rank == 1:
            index = torch.randint(4, [src.shape[dim]], dtype=rng.choice([torch.int32, torch.int64]))
            aligned = index.view([1] * dim + [len(index)])
        else:
            index = aligned = torch.randint(4, [rng.choice([1, size, size]) for size in src.shape[:rank]])
        size, options, initial = int(index.max()) + 1 if index.numel() else 0, {}, None
        if (how := rng.choice(["least", "dim_size", "out"])) == "dim_size":
            size = options["dim_size"] = 6
        elif how == "out":
            size = 5
            initial = (torch.randint(-2, 3, (*src.shape[:dim], size, *src.shape[dim + 1 :])) / 2).to(dtype)
            options["out"] = initial.clone()
        expected, positions = by_loop(src, lambda e, i=aligned: int(at(i, e)), dim, size, reduce, initial)
        result = getattr(ts, f"scatter_{reduce}")(src, index, rng.choice([dim, dim - src.ndim]), **options)
        if reduce in ("max", "min"):
            torch.testing.assert_close(result[1], positions)
            result = result[0]
        assert result is options.get("out", result)
        assert_same(result, expected, src)
        if how != "out":
            assert torch.equal(ts.scatter(src, index, dim, reduce=reduce, **options), result)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_segments(ts, reduce, dtype):
    rng = random.Random(1)
    for _ in range(30):
        src, dim = draw_source(rng, dtype)
        leading, count = [rng.choice([1, size]) for size in src.shape[:dim]], rng.randint(0, 4)
        indptr = torch.randint(src.shape[dim] + 1, (*leading, count + 1)).sort().values

        def segment_of(element, indptr=indptr, dim=dim, count=count):
            offsets = at(indptr, element[:dim]).tolist()
            return next((k for k in range(count) if offsets[k] <= element[dim] < offsets[k + 1]), None)

        expected = by_loop(src, segment_of, dim, count, reduce, rounding="trunc")[0]
        out = rng.choice([None, torch.ones_like(expected)])
        result = ts.segment_csr(src, indptr, out, reduce)
        assert out is None or result is out
        assert_same(result, expected, src)

        index = torch.randint(4, (*leading, src.shape[dim])).sort().values
        expected = by_loop(src, lambda e, i=index: int(at(i, e)), dim, 5, reduce)[0]
        assert_same(ts.segment_coo(src, index, dim_size=5, reduce=reduce), expected, src)


def test_the_default_axis_is_the_last_and_the_default_reduction_a_sum(ts):
    src, index = torch.tensor([[1.0, 2], [4, 8]]), torch.tensor([1, 1])
    assert ts.scatter(src, index).tolist() == ts.scatter_add(src, index).tolist() == [[0, 3], [0, 12]]
    assert ts.segment_coo(src, index).tolist() == [[0, 0], [5, 10]]
    assert ts.segment_csr(src, torch.tensor([0, 2])).tolist() == [[5, 10]]


def test_infinities_and_the_limits_of_integers(ts):
    src, index = torch.tensor([-math.inf, math.inf, -1, math.nan, 2]), torch.tensor([0, 1, 1, 3, 3])
    maxima, positions = ts.scatter_max(src, index)
    torch.testing.assert_close(maxima, torch.tensor([0, math.inf, 0, math.nan]), equal_nan=True)
    assert positions.tolist() == [5, 1, 5, 3]
    assert [each.tolist() for each in ts.scatter_min(-src[:3], index[:3])] == [[0, -math.inf], [3, 1]]
    small, index = torch.tensor([-128, 5, 100, 100], dtype=torch.int8), torch.tensor([0, 0, 1, 1])
    assert [each.tolist() for each in ts.scatter_min(small, index)] == [[-128, 100], [0, 2]]
    assert ts.scatter_min(torch.tensor([0, 5], dtype=torch.uint8), index[:2])[0].tolist() == [0]


@pytest.mark.parametrize("shape", [(9,), (9, 3)])
def test_softmax(ts, shape):
    src, index = (500 + 30 * torch.randn(9, 3).double()).requires_grad_(), torch.randint(3, shape) * 2
    groups, expected = index.view(9, -1).expand(9, 3), torch.zeros_like(src)
    for group in groups.unique():
        expected = expected + src.masked_fill(groups != group, -1e9).softmax(0) * (groups == group)
    assert_same(ts.scatter_softmax(src=src, index=index, dim=0), expected, src)


def test_half_keeps_its_dtype_and_counts_past_2048(ts):
    src, index = torch.ones(5000, 2, dtype=torch.float16), torch.zeros(5000, dtype=torch.int64)
    one = torch.ones(1, 2, dtype=torch.float16)
    torch.testing.assert_close(ts.scatter_mean(src, index, 0), one)
    torch.testing.assert_close(ts.segment_csr(src, torch.tensor([0, 5000])), 5000 * one)


@pytest.mark.cpu  # on CUDA, bad offsets give NaN
@pytest.mark.parametrize(
    ("function", "index", "options", "message"),
    [
        ("scatter_max", [0, -1, 0], {"dim": 0}, "index must be at least 0, got -1"),
        ("scatter_mean", [0, 2, 0], {"dim": 0, "dim_size": 2}, "below the output's length 2, got 2"),
        ("scatter_sum", [0, 1, 0], {}, r"index must broadcast to src, \[3, 2\], along dim 1, got \[3\]"),
        ("scatter_sum", [0, 1, 0], {"dim": 2}, "dim must be one of the 2 axes"),
        ("scatter_sum", [0.0, 1.0], {}, "index must be int32 or int64"),
        ("scatter_sum", [0, 1, 0], {"dim": 0, "out": torch.zeros(2, 1)}, r"out must be \[2, 2\]"),
        ("scatter", [0, 1], {"reduce": "mul"}, "reduce must be one of"),
        ("segment_csr", [0, 4], {}, "sorted"),
        ("segment_csr", [0, 2, 1], {}, "sorted"),
        ("segment_csr", [[0, 1], [0, 3], [0, 2]], {}, "sorted"),
        ("segment_csr", [[0, 1], [0, 2]], {}, "indptr must broadcast"),
    ],
)
def test_bad_arguments(ts, function, index, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(ts, function)(torch.ones(3, 2), torch.tensor(index), **options)


PROBE = "try:\n    import torch_scatter\nexcept Exception:\n    torch_scatter = None\n"


@pytest.fixture
def install_library(write, tmp_path, monkeypatch):
    """Writes a package of one module into a site-packages, and gives a function that imports that."""
    before = set(sys.modules)

    def install(module, text):
        write(f"site-packages/{module.replace('.', '/')}.py", text)
        monkeypatch.syspath_prepend(tmp_path / "site-packages")
        driveops.compat.install(only="torch_scatter")
        return importlib.import_module(module)

    yield install
    for name in set(sys.modules) - before:
        if name.partition(".")[0] in ("library", "pcdet", "torch_geometric"):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("module", "text", "is_found"),
    [
        ("library.layers", "import torch_scatter", True),
        ("library.layers", PROBE, False),
        ("library.layers", "import importlib.util as u\ntorch_scatter = u.find_spec('torch_scatter')", False),
        ("pcdet.encoder", PROBE, True),
    ],
    ids=["need", "try", "find_spec", "OpenPCDet"],
)
def test_only_a_need_finds_it(install_library, module, text, is_found):
    assert (install_library(module, text).torch_scatter is not None) == is_found
    assert ("torch_scatter" in driveops.compat.report()) == is_found


def test_a_programs_own_probe_keeps_its_fallback(write):
    write("model.py", PROBE)
    driveops.compat.install()
    assert importlib.import_module("model").torch_scatter is None


def test_torch_geometric_does_not_find_it_once_it_is_imported(ts, install_library):
    assert install_library("torch_geometric.typing", PROBE).torch_scatter is None
    assert sys.modules["torch_scatter"] is ts


def test_a_real_one_is_left_alone(write, install_library):
    write("torch_scatter.py", "is_real = True")
    assert install_library("pcdet.encoder", PROBE).torch_scatter.is_real
    assert install_library("torch_geometric.typing", PROBE).torch_scatter.is_real
    assert driveops.compat.report() == {}


def test_a_child_process_gets_it_at_a_need_and_not_before():
    driveops.compat.install(only="torch_scatter")
    code = PROBE + "import sys\nprint('torch' in sys.modules)\n"
    code += "import torch_scatter\nprint(torch_scatter.__spec__.origin)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == ["False", "driveops.compat"]
