"""cumm's tensor, as far as loaders pass it to and from a voxelizer."""

from typing import Any


class Tensor:
    """A NumPy array. It has `numpy`, `numpy_view`, `cpu` and `shape`."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    def cpu(self) -> "Tensor":
        return self

    def numpy(self) -> Any:
        return self._array.copy()

    def numpy_view(self) -> Any:
        return self._array


def from_numpy(array: Any) -> Tensor:
    return Tensor(array)
