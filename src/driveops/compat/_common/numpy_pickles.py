"""What `torch.load` must allow for a checkpoint with NumPy's numbers, while `weights_only` stays on."""

from typing import Any

import numpy


def numpy_globals() -> list[Any]:
    """For `torch.serialization.safe_globals`: scalars and arrays of numbers or text, and none of objects."""
    array, scalar = numpy.zeros(0).__reduce__()[0], numpy.float64(0).__reduce__()[0]
    allowed: list[Any] = [numpy.ndarray, numpy.dtype]
    allowed += [type(numpy.dtype(code)) for code in "?bBhHiIlLqQefdU"]
    for core in "numpy.core", "numpy._core":  # before NumPy 2, and since
        allowed += [(array, f"{core}.multiarray._reconstruct"), (scalar, f"{core}.multiarray.scalar")]
    return allowed
