"""`dvr`: which calls of `load` get it, and its conventions on grids whose answers are known."""

import importlib
import math
import sys

import pytest
import torch
from torch.testing import assert_close

import driveops.compat
from driveops.compat._dvr import loading
from driveops.compat._dvr import module as dvr

KERNELS = "__global__ void render() { sigma.type(); }"


@pytest.fixture
def cpp_extension(monkeypatch, tmp_path, write):
    """Its `load` compiles nothing, and `KERNELS` counts as SparseOcc's source."""
    from torch.utils import cpp_extension

    def load(name, sources, verbose=False, is_python_module=True):
        """Compiles."""
        return "compiled", name, sources

    monkeypatch.setattr(cpp_extension, "load", load)
    monkeypatch.setattr(loading, "KNOWN_DIGESTS", {loading.digest(KERNELS)})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dvr.cu").write_text(KERNELS)
    (tmp_path / "fork.cu").write_text(KERNELS.replace("sigma", "alpha"))
    write("mmcv/__init__.py", "__version__ = '1.7.2'")
    importlib.import_module("mmcv")
    driveops.compat.install(only="dvr")
    return cpp_extension


def test_load_gives_the_module_and_the_report_says_so(cpp_extension):
    assert cpp_extension.load("dvr", sources=["dvr.cpp", "dvr.cu"], verbose=True) is dvr
    assert cpp_extension.load(name="dvr", sources="dvr.cu") is dvr
    assert cpp_extension.load.__doc__ == "Compiles."
    assert "`dvr`" in driveops.compat.report()["torch.utils.cpp_extension"]


def test_comments_spacing_and_a_newer_spelling_do_not_hide_the_source(cpp_extension, tmp_path):
    (tmp_path / "dvr.cu").write_text(
        "// Ours.\n/* a\nb */" + KERNELS.replace("sigma.type", "\n sigma.scalar_type")
    )
    assert cpp_extension.load("dvr", ["dvr.cu"]) is dvr


@pytest.mark.parametrize(
    ("name", "source", "options", "reason"),
    [
        ("dvxlr", "dvr.cu", {}, ""),
        ("dvr", "fork.cu", {}, "its source is not SparseOcc's"),
        ("dvr", "absent.cu", {}, "its source cannot be read"),
        ("dvr", "dvr.cu", {"is_python_module": False}, "not asked for as a Python module"),
    ],
)
def test_any_other_request_is_compiled(cpp_extension, capsys, name, source, options, reason):
    assert cpp_extension.load(name, [source], **options) == ("compiled", name, [source])
    said = capsys.readouterr().err
    assert reason in said if reason else not said


def test_it_is_compiled_for_a_gpu_that_our_kernels_do_not_serve(cpp_extension, monkeypatch):
    monkeypatch.setattr(loading, "gpu_obstacle", lambda: "it is too old")
    assert cpp_extension.load("dvr", ["dvr.cu"])[0] == "compiled"


def test_installing_does_not_import_cpp_extension(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch.utils.cpp_extension", raising=False)
    driveops.compat.install(only="dvr")
    assert "torch.utils.cpp_extension" not in sys.modules
    assert driveops.compat.report() == {}


def scene():
    """Two times of 2 by 3 by 6 voxels. The first has a wall at x = 4, and the second at x = 1."""
    sigma = torch.zeros(1, 2, 2, 3, 6)
    sigma[0, 0, ..., 4] = sigma[0, 1, ..., 1] = 1
    sigma[0, 0, ..., 3] = 0.5
    origin = torch.tensor([[[2.5, 1.5, 1.5], [-3, 2.5, 0.5]]])
    rays = [  # the end, with a fourth column, and the time
        [3, 1.5, 1.5, 7, 0],  # ends before the wall
        [2.5, 9.5, 1.5, 7, 0],  # meets nothing
        [17, 2.5, 0.5, 7, 1],  # from outside
        [-9, 2.5, 0.5, 7, 1],  # away from the grid
        [3, 1.5, 1.5, 7, -1],  # padding
        [2.5, 1.5, 1.5, 7, 0],  # no length
    ]
    rays = torch.tensor([rays])
    return sigma, origin, rays[..., :4], rays[..., 4]


@pytest.mark.parametrize(("phase", "lengths"), [("test", [0.5, 8, 20]), ("train", [0.5, 1.5, 9])])
def test_render_forward(phase, lengths):
    expected = [
        [[2.5, 1.5, 5, -1, -1, -1]],
        [[*lengths, -1, -1, -1]],
        [[[4.0, 1, 1], [2, 2, 1], [1, 2, 0], *[[0, 0, 0]] * 3]],
    ]
    assert_close(dvr.render_forward(*scene(), [2, 2, 3, 6], phase), list(map(torch.tensor, expected)))


def test_one_grid_serves_every_origin_and_samples_stay_apart():
    sigma, *rays = scene()
    batch = sigma.transpose(0, 1), *(torch.cat([each, each]) for each in rays)
    distances = dvr.render_forward(*batch, [1, 2, 3, 6], "test")[0]
    assert distances[:, :3].tolist() == [[2.5, 1.5, 8], [3.5, 1.5, 5]]


@pytest.mark.parametrize("loss", ["l1", "bce", "l2", "absrel"])
def test_render_and_its_gradient(loss):
    sigma, origin, points, tindex = scene()
    points[0, 3, 0] = -1  # towards the grid, but it ends before
    sigma.requires_grad_()

    def depth(densities, faces):
        passes = (-densities * faces.diff()).cumsum(dim=0).exp()
        return (-passes.diff(prepend=torch.ones(1)) * faces[1:]).sum() + passes[-1] * faces[-1]

    depths = torch.stack(
        [
            depth(sigma[0, 0, 1, 1, 2:], torch.tensor([0, 0.5, 1.5, 2.5, 3.5])),
            depth(sigma[0, 0, 1, 1:, 2], torch.tensor([0, 0.5, 1.5])),
            depth(sigma[0, 1, 0, 2], torch.arange(3.0, 10)),
        ]
    )
    lengths = torch.tensor([0.5, 1.5, 9])
    errors = (depths - lengths) * torch.tensor([1, 1, -1])  # an error of 0 counts as one above
    losses = {"l2": errors.square() / 2, "absrel": errors / lengths}.get(loss, errors)
    padded = [torch.cat([each, -torch.ones(3)])[None] for each in (depths, lengths)]
    expected = [*padded, *torch.autograd.grad(losses.sum(), sigma)]
    assert_close(dvr.render(sigma, origin, points, tindex, loss), expected)


def test_init_marks_the_voxel_of_each_point():
    points = torch.tensor([[[5.9, 2, 1], [-0.5, 0, 0], [6, 0, 0], [1, 1, 1], [math.nan, 0, 0]]])
    tindex = torch.tensor([[1.0, 0, 0, -1, 0]])
    assert dvr.init(points, tindex, [2, 2, 3, 6]).nonzero().tolist() == [[0, 0, 0, 0, 0], [0, 1, 1, 2, 5]]
    assert dvr.init(points, tindex, [1, 2, 3, 6]).nonzero().tolist() == [[0, 0, 0, 0, 0], [0, 0, 1, 2, 5]]


def test_bad_arguments_are_named():
    sigma, origin, points, tindex = scene()
    for call, message in [
        (lambda: dvr.render_forward(*scene(), [], "val"), "phase_name must be one of"),
        (lambda: dvr.render(*scene(), "huber"), "loss_name must be one of"),
        (lambda: dvr.render(sigma[0], origin, points, tindex, "l1"), r"sigma must be \[N, T, Z, Y, X\]"),
        (lambda: dvr.render(sigma, origin[:, :0], points, tindex, "l1"), "must have a time"),
        (lambda: dvr.render(sigma, origin, points, tindex + 1, "l1"), "tindex must be under 2"),
        (lambda: dvr.init(points, tindex + 1, [2, 2, 3, 6]), "tindex must be under 2"),
        (lambda: dvr.init(points, tindex, [2, 3, 6]), "grid must be four sizes"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
