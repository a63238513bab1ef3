"""What `torch.load` must allow for a checkpoint with NumPy's numbers, while `weights_only` stays on."""

from typing import Any

import numpy


def _under_both_names(function: Any) -> list[Any]:
    """That before NumPy 2, and that since."""
    return [(function, f"numpy.{core}.multiarray.{function.__name__}") for core in ("core", "_core")]


def numpy_scalar_globals() -> list[Any]:
    """For `torch.serialization.safe_globals`: single numbers and texts."""
    dtypes = [type(numpy.dtype(code)) for code in "?bBhHiIlLqQefdU"]
    return [numpy.dtype, *dtypes, *_under_both_names(numpy.float64(0).__reduce__()[0])]


def numpy_globals() -> list[Any]:
    """Arrays too. This allows more than it seems: a file can make an array of objects from its own bytes."""
    return [*numpy_scalar_globals(), numpy.ndarray, *_under_both_names(numpy.zeros(0).__reduce__()[0])]
