"""What a checkpoint may hold of NumPy, with `weights_only` on."""

import io
import pickle

import numpy as np
import pytest
import torch

from driveops.compat._common.numpy_pickles import numpy_globals


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def reloaded(value, *also_allowed):
    torch.save(value, file := io.BytesIO())
    with torch.serialization.safe_globals([*numpy_globals(), *also_allowed]):
        return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "value", [np.eye(2, dtype="u1"), np.ones((2, 3)).T, np.array(["a", "bc"]), np.float32(2)], ids=repr
)
def test_numbers_and_texts_load(value):
    loaded = reloaded(value)
    assert (type(loaded), loaded.dtype, loaded.tolist()) == (type(value), value.dtype, value.tolist())


@pytest.mark.parametrize(
    "value", [Call(np.ndarray, (1,), "O"), Call(np.dtype, "O"), Call(np.dtype, "O,f8"), np.array([None])]
)
def test_nothing_that_holds_objects_loads(value):
    with pytest.raises(pickle.UnpicklingError, match=r"not called|not an allowed global"):
        reloaded(value)


def test_what_the_program_allows_itself_still_loads():
    own = np.ndarray, np.dtype, type(np.dtype("O")), np.zeros(0).__reduce__()[0]
    assert reloaded(np.array([None, 1]), *own).tolist() == [None, 1]
