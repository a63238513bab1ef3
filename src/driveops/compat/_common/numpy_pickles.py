"""What `torch.load` must allow for a checkpoint with NumPy's numbers, while `weights_only` stays on.

A file may call whatever it can name. With `numpy.ndarray` or the dtype of objects, it could turn its own
bytes into pointers. So those names stand for guards.
"""

import pickle
from typing import Any

import numpy
import torch

_reconstruct: Any = numpy.zeros(0).__reduce__()[0]
_scalar: Any = numpy.float64(0).__reduce__()[0]


class _ArrayName(numpy.ndarray[Any, Any]):
    def __new__(cls, *arguments: Any) -> "_ArrayName":
        raise pickle.UnpicklingError("numpy.ndarray may be named, and not called")


def _empty_array(kind: type, *unused: Any) -> Any:
    """A pickle then sets its state."""
    return _reconstruct(numpy.ndarray if kind is _ArrayName else kind, (0,), b"b")


def _allowed_dtype(*arguments: Any) -> Any:
    dtype = numpy.dtype(*arguments)
    if type(dtype) not in torch.serialization.get_safe_globals():
        raise pickle.UnpicklingError(f"{type(dtype).__name__} is not an allowed global")
    return dtype


def numpy_globals() -> list[Any]:
    """For `torch.serialization.safe_globals`: scalars and arrays of numbers and texts."""
    return [
        *(type(numpy.dtype(code)) for code in "?bBhHiIlLqQefdU"),
        (_allowed_dtype, "numpy.dtype"),
        (_ArrayName, "numpy.ndarray"),
        (numpy.ndarray, "\n"),  # so that an array's state may be set. No pickle can spell this name
        *(
            (function, f"numpy.{core}.multiarray.{name}")
            for core in ("core", "_core")  # before NumPy 2, and since
            for function, name in ((_scalar, "scalar"), (_empty_array, "_reconstruct"))
        ),
    ]
