"""What UniAD needs, on small look-alikes of its modules and of the libraries that they import."""

import importlib
import importlib.util
import itertools
import sys

import pytest
import torch

import driveops.compat
from driveops import reference

PLUGIN = "projects.mmdet3d_plugin"
MAP_HEAD, MAPS = f"{PLUGIN}.uniad.dense_heads.panseg_head", f"{PLUGIN}.datasets.eval_utils.map_api"

LIGHTNING = """
    from pkg_resources import DistributionNotFound
    __import__('pkg_resources').declare_namespace(__name__)
"""
ATTENTION = """
    import torch
    from mmcv import _ext

    class MultiScaleDeformableAttention:
        def forward(self): ...

    class MultiScaleDeformableAttnFunction(torch.autograd.Function):
        def forward(ctx): ...

        @staticmethod
        def backward(ctx, grad_output):
            value, _, _, locations, weights = inputs = ctx.saved_tensors
            grads = [torch.zeros_like(each) for each in (value, locations, weights)]
            _ext.ms_deform_attn_backward(*inputs, grad_output, *grads, im2col_step=64)
            return grads[0], None, None, *grads[1:], None

    def multi_scale_deformable_attn_pytorch(*arguments): ...
"""
SHAPELY = """
    class BaseMultipartGeometry:
        geoms = ("first", "second")
"""
SHAPES, STARTS = torch.tensor([[3, 5]]), torch.tensor([0])


@pytest.fixture
def load(write):
    write("mmcv/__init__.py", "__version__ = '1.4.0'")

    def load_module(name, text=""):
        write(f"{name.replace('.', '/')}.py", text)
        driveops.compat.install(only="mmcv1")
        return importlib.import_module(name)

    return load_module


@pytest.fixture
def no_pkg_resources(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.delitem(sys.modules, "pkg_resources", raising=False)
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name == "pkg_resources" else find_spec(name, *rest),
    )


@pytest.mark.usefixtures("no_pkg_resources")
def test_lightning_is_imported_without_pkg_resources_and_leaves_none_behind(load):
    load("program", "import mmcv")
    assert issubclass(load("pytorch_lightning", LIGHTNING).DistributionNotFound, Exception)
    assert "pkg_resources" not in sys.modules


def test_lightning_gets_a_real_pkg_resources(write, load, monkeypatch):
    monkeypatch.delitem(sys.modules, "pkg_resources", raising=False)
    write("pkg_resources.py", "DistributionNotFound, declare_namespace = 7, len")
    load("program", "import mmcv")
    assert load("pytorch_lightning", LIGHTNING).DistributionNotFound == 7


def test_a_geometry_has_a_loop_only_once_uniads_maps_are_imported(write, load):
    write("shapely/__init__.py", "__version__ = '2.0.7'")
    geometry = load("shapely.geometry.base", SHAPELY).BaseMultipartGeometry()
    with pytest.raises(TypeError, match="not iterable"):
        list(geometry)
    load(MAPS)
    assert list(geometry) == ["first", "second"]


@pytest.fixture(params=["function", "in_torch"])
def attend(load, request):
    """One of the two ways of mmcv's layer."""
    module = load("mmcv.ops.multi_scale_deform_attn", ATTENTION)
    if request.param == "in_torch":
        return lambda value, *samples: module.multi_scale_deformable_attn_pytorch(value, SHAPES, *samples)
    return lambda value, *samples: module.MultiScaleDeformableAttnFunction.apply(
        value, SHAPES, STARTS, *samples, 64
    )


def attention_inputs(levels):
    sizes = (2, 15, 2, 4), (2, 3, 2, levels, 5, 2), (2, 3, 2, levels, 5)
    return [torch.rand(size, dtype=torch.float64, requires_grad=True) for size in sizes]


def as_the_kernel_reads(samples):
    """It knows of one level, so for it the n-th head of the batch starts at n * points."""
    batch, queries, heads, _, points, *rest = samples.shape
    rows, read = samples.reshape(-1, *rest), samples.new_zeros(batch, queries, heads, 1, points, *rest)
    for count, index in enumerate(itertools.product(range(batch), range(queries), range(heads))):
        read[index][0] = rows[count * points : (count + 1) * points]
    return read


@pytest.mark.parametrize("levels", [1, 4])
def test_uniads_map_head_samples_what_mmcvs_kernel_did(load, attend, levels):
    load(MAP_HEAD)
    value, *samples = inputs = attention_inputs(levels)
    actual = attend(*inputs)
    expected = reference.deformable_attention(value, SHAPES, STARTS, *map(as_the_kernel_reads, samples))
    torch.testing.assert_close(actual, expected)
    grad_output = torch.rand_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, inputs, grad_output) for each in (actual, expected))
    )


def test_other_programs_are_told_of_their_surplus_levels(attend):
    with pytest.raises(ValueError, match="sampling_locations must be"):
        attend(*attention_inputs(4))
