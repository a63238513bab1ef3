import contextlib
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops import _tensor_versions as versions
from driveops._arguments import as_ints
from driveops.camera._bev_pool import bev_pool
from driveops.points._group_points import group_points
from driveops.points._voxel_reduce import voxel_reduce
from driveops.sparse._container import register_tensor_class
from driveops.sparse._indices_cache import poison_unless_equal
from driveops.sparse._site_keys import number_sites, site_keys
from driveops.sparse._sites import Sites, Step, has_padding, known_sites
from driveops.sparse._sums import add

if TYPE_CHECKING:
    from typing_extensions import Self

_FIELDS = "features", "indices", "spatial_shape", "batch_size", "padded"


class SparseConvTensor:
    """Features at the active sites of a batch of grids.

    The five arguments are attributes, and each may be assigned. Layers on the same sites share their
    rulebooks, with or without an `indice_key`. A rulebook lives as long as a tensor on its sites, so a kept
    input holds none of a later stage. Reading `indices` keeps the rulebooks, and so does building a new
    tensor on the `indices` of a layer's output. A change of `indices`, `spatial_shape` or `batch_size` drops
    them.

    `indices` may also be written into:

    - On the CPU, the next layer compares them.
    - On CUDA it goes by torch's version counter, so it does not synchronize. The result is NaN after a write
      that the counter misses: through `.data`, by another library's kernel or by a graph's replay. Follow
      such a write with `x.indices = x.indices.clone()`.
    - A compiled graph always builds its rulebooks. So does CUDA for your own indices, in a CUDA graph or if
      they were made in inference mode.

    `x + y` is the sum of the dense tensors. On the same sites, in the same order, it adds the features and
    keeps the rulebooks. Otherwise the result has the rows of `x`, and then the sites that only `y` has, and
    no padding. It keeps the `indice_dict` of `x` if there are no such sites. Only a tensor and its own
    submanifold results add without synchronizing with a GPU. A plain tensor or number adds to the features.

    The class is a pytree and a dataclass of `features`, `indices` and any attributes that you add. So a model
    may take and return it under DDP, FSDP, `torch.export` and `torch.func`. `indice_dict` stays with it while
    `indices` is the same tensor, so it does not cross the border of an exported program. Import driveops
    before you load such a program.

    Args:
        features: `[N, C]`, floating point. N may be 0.
        indices: `[N, 1 + D]`, int32 or int64: the batch element and then the axes, as from `voxelize`, in any
            order of rows. A site that is repeated or outside the grid raises `ValueError` in the first layer
            or in `dense`. On CUDA only a strided layer without a `capacity` raises. A submanifold layer gives
            NaN in the rows that read the site, and `dense` at all sites.
        spatial_shape: the sizes of the D axes.
        batch_size: above every batch element.
        padded: if true, a row whose batch element is -1 is padding, as from `voxelize(padded=True)`. Layers
            and `dense` leave it out. Its features mean nothing, so mask them with `x.indices[:, 0] >= 0` in
            a sum or a loss. Outside compiled code, the `indices` of a layer's padded output imply it.

    Example:
        >>> x = SparseConvTensor(torch.tensor([[1.0], [2]]), torch.tensor([[0, 1, 2], [0, 0, 0]]), [2, 3], 1)
        >>> x.replace_feature(x.features * 10).dense()[0, 0].tolist()
        [[20.0, 0.0, 0.0], [0.0, 0.0, 10.0]]
    """

    padded = False
    _overflows: tuple[Tensor, ...] = ()  # of the layers that an inverse one has undone

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        *,
        padded: bool = False,
    ) -> None:
        self.features, self.padded = features, padded or has_padding(indices)
        self.spatial_shape = as_ints("SparseConvTensor", "spatial_shape", spatial_shape)
        (self.batch_size,) = as_ints("SparseConvTensor", "batch_size", [batch_size])
        # The indices that the user can reach and may write into, if any, and the layers' own copy.
        self._indices: Tensor | None = indices
        self._sites: Sites | None = None
        self._steps: dict[str, Step] = {}  # by `indice_key`
        self._check_shapes()

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        _register(cls)

    @classmethod
    def from_dense(cls, dense: Tensor, channels_first: bool = False) -> "Self":
        """The sites at which any channel is not 0, in ascending order. It synchronizes with a GPU.

        Args:
            dense: `[B, *spatial_shape, C]` as in spconv, or with `channels_first` `[B, C, *spatial_shape]`.

        Example:
            >>> x = SparseConvTensor.from_dense(torch.tensor([[[0.0, 0], [0, 3], [0, 0]]]))
            >>> x.features.tolist(), x.indices.tolist(), x.spatial_shape
            ([[0.0, 3.0]], [[0, 1]], [3])
        """
        if not isinstance(dense, Tensor) or dense.ndim < 3 or not dense.is_floating_point():
            raise ValueError(
                "SparseConvTensor.from_dense: dense must have a batch, spatial axes and channels, in "
                f"floating point, got {_described(dense)}"
            )
        grid = dense.movedim(1, -1) if channels_first else dense
        indices = grid.any(dim=-1).nonzero()
        return cls(grid[indices.unbind(1)], indices.int().contiguous(), grid.shape[1:-1], grid.shape[0])

    @staticmethod
    def new_caches() -> dict[str, Any]:
        """For subclasses: the initial values of their attributes that hold only for the same `indices`.

        Those attributes are no part of the pytree, and a pytree copy with other indices gets these values.
        """
        return {}

    @property
    def indice_dict(self) -> dict[str, Step]:
        """What earlier layers stored under their `indice_key`, for inverse layers.

        It may be assigned to another tensor on the same sites. Its values are opaque, except for
        `kernel_size` and `keeps_sites()`, which tells whether the layer's output had its input's sites.
        """
        return self._steps

    @indice_dict.setter
    def indice_dict(self, steps: dict[str, Step]) -> None:
        self._steps = steps

    @property
    def indices(self) -> Tensor:
        """`[N, 1 + D]`: the batch element and the position of each row."""
        if self._indices is None:
            self._indices = cast(Sites, self._sites).hand_out()
        return self._indices

    @indices.setter
    def indices(self, indices: Tensor) -> None:
        self._indices = indices

    def __setattr__(self, name: str, value: object) -> None:
        """The compiler of torch 2.10 calls this, but would pass the setter by."""
        object.__setattr__(self, "_indices" if name == "indices" else name, value)

    def replace_feature(self, features: Tensor) -> "Self":
        """Another tensor on the same sites. This one is left as it is."""
        replaced = object.__new__(type(self))
        replaced._assign(
            features=features,  # unchecked: the indices may follow
            spatial_shape=list(self.spatial_shape),
            batch_size=self.batch_size,
            padded=self.padded,
            _indices=self._indices,
            _sites=self._sites,
            _steps=dict(self._steps),
            _overflows=self._overflows,
        )
        return replaced

    def has_overflowed(self) -> Tensor:
        """Whether an earlier layer had more outputs than its `capacity`, which on CUDA gives NaN.

        It is a 0-dim tensor on their device, so the call does not synchronize.
        """
        never = self.features.new_zeros((), dtype=torch.bool)
        return torch.stack((never, *self._overflows, *self._current_sites()[0].overflows)).any()

    def dense(self, channels_first: bool = True) -> Tensor:
        """`[B, C, *spatial_shape]`, or `[B, *spatial_shape, C]`: contiguous, with zeros at inactive sites."""
        (sites, unverified), features = self._current_sites(), self.features
        coords, shape = sites.coords, sites.spatial_shape
        if not sites.are_checked:  # the CPU raises, and CUDA writes invalid entries
            # A sum saves nothing, so a checkpoint may find the sites checked in one run and not the next.
            features = features + torch.where(_has_bad_sites(sites), math.nan, 0.0)
        if unverified is not None:
            features = features.clone(memory_format=torch.contiguous_format)
            poison_unless_equal(unverified, coords, [features])
        if not channels_first:
            cells = site_keys(coords, shape)
            cells = cells.where(coords[:, 0] >= 0, -1) if sites.padded else cells
            rows = voxel_reduce(features, cells, sites.batch_size * math.prod(shape), mode="sum")
            return rows.view(sites.batch_size, *shape, features.shape[1])
        positions, sizes = coords[:, 1:], shape
        if len(shape) == 4:  # bev_pool has three axes
            positions = torch.cat([positions[:, :1] * shape[1] + positions[:, 1:2], positions[:, 2:]], dim=1)
            sizes = shape[0] * shape[1], *shape[2:]
        missing = 3 - len(sizes)
        d_h_w = F.pad(positions, (missing, 0))
        h_w_d_b = torch.cat([d_h_w[:, 1:], d_h_w[:, :1], coords[:, :1]], dim=1)
        grid = bev_pool(features, h_w_d_b, (sites.batch_size, *(1,) * missing, *sizes))
        return grid.view(sites.batch_size, features.shape[1], *shape)

    def split_repeats(self) -> "tuple[Self, Tensor] | None":
        """For indices that may repeat a site, which the layers refuse.

        It synchronizes with a GPU once for new indices, and never for a strided layer's. Compiled code and a
        CUDA graph cannot tell, and get None.

        Returns:
            None if the sites are distinct. Otherwise a tensor of each site's first row, in their order, and
            `[N]` int64: each row's site among those.

        Example:
            >>> indices = torch.tensor([[0, 3], [0, 1], [0, 3]])
            >>> x = SparseConvTensor(torch.tensor([[1.0], [2], [4]]), indices, [4], 1)
            >>> firsts, sites = x.split_repeats()
            >>> firsts.features.tolist(), sites.tolist()
            ([[1.0], [2.0]], [0, 1, 0])
        """
        if torch.compiler.is_compiling() or (self._indices is None and cast(Sites, self._sites).are_checked):
            return None
        sites, unverified = self._current_sites()
        if sites.are_checked or sites.is_captured or sites.coords.is_meta:
            return None
        key = sites._mode(), "repeats"
        if key not in sites._built:
            with contextlib.suppress(ValueError):  # of the CPU
                sites.are_checked = not _has_bad_sites(sites)
            if sites.are_checked:
                return None
            grid = sites.spatial_shape, sites.batch_size
            first_rows, numbers = number_sites(sites.coords, *grid, sites.padded)
            sites._built[key] = Sites(sites.coords[first_rows], *grid, padded=False), first_rows, numbers
        distinct, first_rows, numbers = sites._built[key]
        features = group_points(self.features, first_rows)
        if unverified is not None:
            poison_unless_equal(unverified, sites.coords, [features])
        return self._moved_to(distinct, features), numbers

    def __add__(self, other: "SparseConvTensor | Tensor | float") -> "Self":
        if not isinstance(other, SparseConvTensor):
            return self.replace_feature(self.features + other)
        return add(self, other)

    __radd__ = __add__

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(features={list(self.features.shape)}, "
            f"spatial_shape={list(self.spatial_shape)}, batch_size={self.batch_size})"
        )

    def _coords(self) -> Tensor:
        return self._sites.coords if self._indices is None and self._sites else cast(Tensor, self._indices)

    def _check_shapes(self) -> None:
        coords = self._coords()
        if (
            not isinstance(coords, Tensor)
            or coords.ndim != 2
            or coords.shape[1] != 1 + len(self.spatial_shape)
        ):
            raise ValueError(
                f"SparseConvTensor: indices must be [N, {1 + len(self.spatial_shape)}] for spatial_shape "
                f"{list(self.spatial_shape)}, got {_described(coords)}"
            )
        self._check_features(coords.shape[0])

    def _check_features(self, num_rows: int) -> None:
        features = self.features
        is_matrix = isinstance(features, Tensor) and features.ndim == 2 and features.is_floating_point()
        if not is_matrix or features.shape[0] != num_rows:
            raise ValueError(
                f"SparseConvTensor: features must be [N={num_rows}, C] in floating point, "
                f"got {_described(features)}"
            )

    def _current_sites(self) -> tuple[Sites, Tensor | None]:
        """With the indices, if the GPU has yet to verify that those are still the sites' coords."""
        indices = self._indices
        sites = self._sites if indices is None else known_sites(indices, self._sites)
        grid = tuple(self.spatial_shape), self.batch_size, self.padded
        is_in_flux = sites is not None and sites.may_have_changed()
        if sites and not is_in_flux and grid == (sites.spatial_shape, sites.batch_size, sites.padded):
            self._check_features(sites.coords.shape[0])
            if sites is not self._sites:
                self._sites = sites
            return sites, indices if indices is not None and versions.on_gpu(indices) else None
        self._check_shapes()
        earlier, sites = sites or self._sites, Sites(self._coords().clone(), *grid)
        sites.overflows = earlier.overflows if earlier else ()
        if torch.compiler.is_compiling() or sites.is_captured:
            sites.source = indices
        if not (torch.compiler.is_compiling() or is_in_flux):
            self._sites = sites
            if indices is not None:
                sites.remember_source(indices)
        return sites, None

    def _moved_to(self, sites: Sites, features: Tensor) -> "Self":
        moved = self.replace_feature(features)
        if sites is not self._sites or self._indices is not None:
            moved._assign(
                _indices=None,
                _sites=sites,
                spatial_shape=list(sites.spatial_shape),
                batch_size=sites.batch_size,
                padded=sites.padded,
            )
        return moved

    def _assign(self, **attributes: object) -> None:
        """Past `__setattr__`, which would be a fifth of a small layer's time. The compiler needs it."""
        if torch.compiler.is_compiling():
            for name, value in attributes.items():
                setattr(self, name, value)
        else:
            self.__dict__.update(attributes)


def _has_bad_sites(sites: Sites) -> Tensor:
    """0-dim: whether one is repeated or outside the grid. The CPU raises instead."""
    ones = (1,) * len(sites.spatial_shape)
    return (sites.submanifold(ones, ones).table >= sites.coords.shape[0]).any()


def _leaves_of(tensor: SparseConvTensor) -> dict[str, Any]:
    attributes = {name: getattr(tensor, name) for name in _FIELDS}
    attributes["spatial_shape"] = list(tensor.spatial_shape)
    overflows = (*tensor._overflows, *(tensor._sites.overflows if tensor._sites else ()))
    if overflows:
        attributes["_overflows"] = overflows if len(overflows) == 1 else (torch.stack(overflows).any(),)
    return attributes


def _register(cls: type[SparseConvTensor], name: str | None = None) -> None:
    def caches() -> dict[str, Any]:
        return {"_sites": None, "_steps": {}, **cls.new_caches()}

    hidden = "_indices", "_overflows"
    register_tensor_class(cls, fields=_FIELDS, read=_leaves_of, caches=caches, hidden=hidden, name=name)


_register(SparseConvTensor, "driveops.sparse.SparseConvTensor")


def _described(value: object) -> str:
    return f"{list(value.shape)} of {value.dtype}" if isinstance(value, Tensor) else type(value).__name__
