"""What spconv's convolutions and pools share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from driveops import group_points, sparse
from driveops.compat._spconv.constants import ConvAlgo
from driveops.compat._spconv.modules import SparseModule

Size = int | Sequence[int]
Forward = Callable[[sparse.SparseConvTensor], sparse.SparseConvTensor]
_VOXEL_COUNT = "max_num_voxels_during_training"


class _Repeats(NamedTuple):
    """In `indice_dict`, beside the step of a layer whose input repeated sites."""

    rows: sparse.SparseConvTensor  # that input, without its features
    sites: Tensor  # [N]: each row's among the distinct ones


class WindowLayer(SparseModule):
    """It goes before a native layer, among the bases of a class."""

    indice_key: str | None
    record_voxel_count = False

    def adopt(self, algo: ConvAlgo | None, record_voxel_count: bool, name: str | None) -> None:
        """Follows the native layer's `__init__`."""
        self.algo, self.record_voxel_count, self.name = algo, record_voxel_count, name
        for field in "kernel_size", "stride", "padding", "dilation":
            setattr(self, field, list(getattr(self, field)))  # models compare them with lists
        if record_voxel_count:
            self.register_buffer(_VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))

    def get_max_num_voxels(self) -> Tensor | None:
        return getattr(self, _VOXEL_COUNT, None)

    def resample(self, forward: Forward, input: sparse.SparseConvTensor) -> sparse.SparseConvTensor:
        """A native pass that makes new sites, on the first row of each of the input's."""
        repeats = input.split_repeats()
        output = forward(input if repeats is None else repeats[0])
        if self.indice_key is not None:
            steps = cast(dict[str, Any], output.indice_dict)
            steps.pop(self._repeats_key(), None)
            if repeats is not None:
                steps[self._repeats_key()] = _Repeats(input.replace_feature(torch.empty(0)), repeats[1])
        if self.record_voxel_count:
            getattr(self, _VOXEL_COUNT).clamp_(min=output.features.shape[0])
        return output

    def with_repeats(self, output: sparse.SparseConvTensor) -> sparse.SparseConvTensor:
        """An inverse layer's result, on all rows that went into `resample` under the same key."""
        repeats = cast(_Repeats | None, output.indice_dict.get(self._repeats_key()))
        if repeats is None:
            return output
        restored = repeats.rows.replace_feature(group_points(output.features, repeats.sites))
        restored.indice_dict = output.indice_dict
        return restored

    def _repeats_key(self) -> str:
        return f"{self.indice_key} (repeats)"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        if self.record_voxel_count:
            state_dict.setdefault(prefix + _VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))
        super()._load_from_state_dict(state_dict, prefix, *others)


def for_each_ndim(base: type, name: str) -> list[Any]:
    """The subclasses for 1 to 4 axes."""
    return [
        type(f"{name}{ndim}d", (base,), {"ndim": ndim, "__module__": base.__module__})
        for ndim in (1, 2, 3, 4)
    ]
