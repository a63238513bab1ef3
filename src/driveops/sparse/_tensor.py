import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops._arguments import whole_numbers
from driveops.camera._bev_pool import bev_pool
from driveops.points._voxel_reduce import voxel_reduce
from driveops.sparse import _stamps
from driveops.sparse._container import expose
from driveops.sparse._sites import Sites, Step, has_padding, known_sites

if TYPE_CHECKING:
    from typing_extensions import Self

_FIELDS = "features", "indices", "spatial_shape", "batch_size", "padded"


class SparseConvTensor:
    """Features at the active sites of a batch of grids. It carries the rules that layers have built on those
    sites, and drops them if `indices`, `spatial_shape` or `batch_size` change.

    Args:
        features: `[N, C]`, floating point.
        indices: `[N, 1 + D]`, int32 or int64: the batch element and then the axes, as from `voxelize`. Sites
            may come in any order. One that is repeated or outside the grid raises in the first layer; on
            CUDA in the first strided layer, and until then it gives NaN.
        spatial_shape: the sizes of the D axes.
        batch_size: above every batch element.
        padded: if true, a row whose batch element is -1 is padding, as from `voxelize(padded=True)`. Layers
            and `dense` leave it out, and its features mean nothing. A padded output's `indices` imply it.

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
        self.spatial_shape = whole_numbers("SparseConvTensor", "spatial_shape", spatial_shape)
        (self.batch_size,) = whole_numbers("SparseConvTensor", "batch_size", [batch_size])
        # The indices that the user can reach and may write into, if any, and the layers' own copy.
        self._indices: Tensor | None = indices
        self._sites: Sites | None = None
        self._steps: dict[str, Step] = {}  # by `indice_key`
        self._check_shapes()

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        _expose(cls, f"{cls.__module__}.{cls.__qualname__}")

    @staticmethod
    def _new_caches() -> dict[str, Any]:
        return {"_sites": None, "_steps": {}}

    @property
    def indices(self) -> Tensor:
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
        """Whether an earlier layer had more outputs than its `capacity`, which on CUDA makes all features
        NaN. It is a tensor without axes on their device, so asking does not wait."""
        never = self.features.new_zeros((), dtype=torch.bool)
        return torch.stack((never, *self._overflows, *self._current_sites()[0].overflows)).any()

    def dense(self, channels_first: bool = True) -> Tensor:
        """`[B, C, *spatial_shape]`, or `[B, *spatial_shape, C]`: contiguous, with zeros at inactive sites."""
        (sites, unverified), features = self._current_sites(), self.features
        coords, shape = sites.coords, sites.spatial_shape
        if not sites.are_checked:  # the CPU raises, and CUDA marks
            ones = (1,) * len(shape)
            is_bad = (sites.submanifold(ones, ones).table >= coords.shape[0]).any()
            # A sum saves nothing, so a checkpoint may find the sites checked in one run and not the next.
            features = features + torch.where(is_bad, math.nan, 0)
        if unverified is not None:
            features = features.clone(memory_format=torch.contiguous_format)
            _stamps.spoil_unless_equal(unverified, coords, [features])
        if not channels_first:
            cells = coords[:, 0].long()
            for axis, size in enumerate(shape, start=1):
                cells = cells * size + coords[:, axis]
            cells = cells.where(coords[:, 0] >= 0, -1) if sites.padded else cells
            rows = voxel_reduce(features, cells, sites.batch_size * math.prod(shape), mode="sum")
            return rows.view(sites.batch_size, *shape, features.shape[1])
        missing = 3 - len(shape)
        d_h_w = F.pad(coords[:, 1:], (missing, 0))
        h_w_d_b = torch.cat([d_h_w[:, 1:], d_h_w[:, :1], coords[:, :1]], dim=1)
        grid = bev_pool(features, h_w_d_b, (sites.batch_size, *(1,) * missing, *shape))
        return grid.view(sites.batch_size, features.shape[1], *shape)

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
            return sites, indices if indices is not None and _stamps.on_gpu(indices) else None
        self._check_shapes()
        earlier, sites = sites or self._sites, Sites(self._coords().clone(), *grid)
        sites.overflows = earlier.overflows if earlier else ()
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


def _leaves_of(tensor: SparseConvTensor) -> dict[str, Any]:
    attributes = {name: getattr(tensor, name) for name in _FIELDS}
    attributes["spatial_shape"] = list(tensor.spatial_shape)
    overflows = (*tensor._overflows, *(tensor._sites.overflows if tensor._sites else ()))
    if overflows:
        attributes["_overflows"] = overflows if len(overflows) == 1 else (torch.stack(overflows).any(),)
    return attributes


def _expose(cls: type[SparseConvTensor], name: str) -> None:
    expose(cls, name, _FIELDS, cls._new_caches, _leaves_of)


_expose(SparseConvTensor, "driveops.sparse.SparseConvTensor")


def _described(value: object) -> str:
    return f"{list(value.shape)} of {value.dtype}" if isinstance(value, Tensor) else type(value).__name__
