import pytest
import torch

from driveops._native import select_isa, supported_isas


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=supported_isas())
def isa(request):
    """Runs a test once on each instruction set that this processor has."""
    before = select_isa()
    assert select_isa(request.param) == request.param
    yield request.param
    select_isa(before)
