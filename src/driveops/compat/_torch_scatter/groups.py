"""Turns torch_scatter's axis and broadcast index into the rows and groups that `voxel_reduce` takes."""

import math

import torch
from torch import Tensor

from driveops.compat._common.arguments import Number, integer, require_shape
from driveops.compat._common.group_indices import checked_groups


def as_rows(tensor: Tensor, dim: int) -> Tensor:
    """`[size of dim, all else]`."""
    moved = tensor.movedim(dim, 0)
    return moved.reshape(moved.shape[0], math.prod(moved.shape[1:]))


def from_rows(rows: Tensor, like: Tensor, dim: int) -> Tensor:
    """The inverse of `as_rows(like, dim)`, for any number of rows."""
    others = like.shape[:dim] + like.shape[dim + 1 :]
    return rows.view(rows.shape[0], *others).movedim(0, dim).contiguous()


def require_integers(name: str, argument: str, index: Tensor) -> None:
    if index.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"{name}: {argument} must be int32 or int64, got {index.dtype}")


def _broadcast(name: str, index: Tensor, src: Tensor, dim: int) -> Tensor:
    """One axis lies along `dim`. Several are the leading axes of `src`."""
    shape = (1,) * dim + index.shape if index.ndim == 1 else tuple(index.shape)
    shape += (1,) * (src.ndim - len(shape))
    if len(shape) > src.ndim or any(own not in (1, size) for own, size in zip(shape, src.shape, strict=True)):
        raise ValueError(
            f"{name}: index must broadcast to src, {list(src.shape)}, along dim {dim}, "
            f"got {list(index.shape)}"
        )
    return index.reshape(shape).expand(src.shape)


class Groups:
    """The groups of one call.

    Attributes:
        rows: `src` as `[N, C]`. If the index varies along other axes than `dim`, each element is a row.
        indices: `[N]`: each row's group.
        count: the number of groups.
    """

    def __init__(
        self, name: str, src: Tensor, index: Tensor, dim: Number, out: Tensor | None, dim_size: Number | None
    ) -> None:
        dim = integer(dim)
        if not -src.ndim <= dim < src.ndim:
            raise ValueError(f"{name}: dim must be one of the {src.ndim} axes of src, got {dim}")
        require_integers(name, "index", index)
        self._src, self._dim = src, dim % src.ndim
        size = None if dim_size is None else integer(dim_size)
        if out is not None:
            size = out.shape[dim] if out.ndim == src.ndim else src.shape[dim]
            require_shape(name, "out", out, *src.shape[: self._dim], size, *src.shape[self._dim + 1 :])
        index, self._size = checked_groups(name, "index", index, size)
        expanded = _broadcast(name, index, src, self._dim).movedim(dim, 0)

        self.rows = as_rows(src, dim)
        self._columns = self.rows.shape[1]
        others = zip(expanded.shape[1:], expanded.stride()[1:], strict=True)
        if self._columns > 0 and all(length == 1 or stride == 0 for length, stride in others):
            self._rows_per_position, self.indices = 1, as_rows(expanded, 0)[:, 0]
        else:
            columns = torch.arange(self._columns, device=index.device)
            self._rows_per_position, self.rows = self._columns, self.rows.reshape(-1, 1)
            self.indices = (as_rows(expanded, 0).long() * self._columns + columns).flatten()
        self.count = self._size * self._rows_per_position

    def sizes(self) -> Tensor:
        """`[count, 1]`: the number of rows in each group, or 1 for none."""
        counts = self.indices.new_zeros(self.count).index_add_(0, self.indices, torch.ones_like(self.indices))
        return counts.clamp_(min=1)[:, None]

    def as_output(self, results: Tensor) -> Tensor:
        """From a result for each group to the shape of `out`."""
        return from_rows(results.reshape(self._size, self._columns), self._src, self._dim)

    def as_source(self, rows: Tensor) -> Tensor:
        return from_rows(rows.reshape(self._src.shape[self._dim], self._columns), self._src, self._dim)

    def positions(self, rows: Tensor) -> Tensor:
        """From numbers of rows to positions along `dim`, as int64."""
        return rows.long() // self._rows_per_position if self._rows_per_position > 1 else rows.long()
