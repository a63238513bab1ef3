import importlib
import sys

import pytest
import torch

import driveops.compat
from driveops.compat._torch_npu import patches


@pytest.fixture(autouse=True)
def _restore_imports():
    """Removes what a test installed, the stand-ins that it imported, and their changes to torch."""
    finders = list(sys.meta_path)
    torch.manual_seed(0)
    yield
    sys.meta_path[:] = finders
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mx_driving", "torch_npu")]:
        del sys.modules[name]
    patches.changes.close()


@pytest.fixture
def mx():
    driveops.compat.install()
    return importlib.import_module("mx_driving")


@pytest.fixture
def torch_npu():
    driveops.compat.install()
    return importlib.import_module("torch_npu")


@pytest.fixture
def aggregation_inputs():
    """Two cameras of two levels. Some locations are outside the image, and one is on its edge."""
    shapes, starts = torch.tensor([[[3, 5], [2, 2]], [[4, 3], [1, 2]]]), torch.tensor([[0, 15], [19, 31]])
    features, locations, weights = (
        torch.rand(size, dtype=torch.float64) for size in [(2, 33, 6), (2, 3, 4, 2, 2), (2, 3, 4, 2, 2, 3)]
    )
    locations = locations * 1.4 - 0.2
    locations[0, 0, 0, 0] = torch.tensor([0.0, 0.5])
    return features.requires_grad_(), shapes, starts, locations.requires_grad_(), weights.requires_grad_()


@pytest.fixture
def roi_inputs():
    """Six RoIs, so that their shape does not tell whether they are transposed."""
    rois = torch.rand(6, 6, dtype=torch.float64) * torch.tensor([2, 14, 10, 9, 6, 3])
    rois[:, 0].floor_()
    return torch.rand(2, 4, 5, 7, dtype=torch.float64, requires_grad=True), rois


@pytest.fixture
def pool_inputs():
    """Rows for a grid of (B, D, H, W) = (2, 3, 4, 5)."""
    coords = torch.stack([torch.randint(size, (200,)) for size in (4, 5, 3, 2)], dim=1)
    return torch.rand(200, 6, dtype=torch.float64, requires_grad=True), coords
