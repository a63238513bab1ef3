"""spconv's convolutions, on the native layers. Their state dicts are spconv's, in both directions.

**Repeated sites**, which Pointcept's mixing makes, have no defined result in spconv. Here a site's first row
stands for it in every layer and in `dense`. A submanifold layer keeps all rows, and each reads itself at the
kernel's centre. An inverse layer gives every row its site's result. Looking for repeats synchronizes with a
GPU once for each new tensor of indices. Compiled code and CUDA graphs do not look, and need distinct sites.
"""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from driveops import group_points, sparse
from driveops.compat._common.arguments import sizes
from driveops.compat._spconv.constants import ConvAlgo
from driveops.compat._spconv.window_layer import Size, WindowLayer, for_each_ndim


class SparseConvolution(WindowLayer, sparse.SparseConvolution):
    """The base of every convolution. `weight` is `[O, *kernel_size, C]`.

    As in spconv, a pointwise layer reads that memory as `[C, O]`, and a submanifold layer ignores `stride`
    and `padding`. The outputs of a strided layer ascend. `algo`, `fp32_accum` and `large_kernel_fast_algo`
    have no effect, since sums are always float32 or more. There is no fused activation.
    """

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Size = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        *,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        kernel_size, stride, padding = sizes(kernel_size), sizes(stride), sizes(padding)
        self.ndim, self.transposed, self.inverse, self.fp32_accum = ndim, transposed, inverse, fp32_accum
        self.conv1x1 = _are_all(kernel_size, 1) and (subm or _are_all(stride, 1))
        self.reads_pointwise_as_co = self.conv1x1
        if self.conv1x1 and not ((subm or _are_all(padding, 0)) and _are_all(output_padding, 0)):
            raise ValueError(
                f"{type(self).__name__}: padding and output_padding must be 0 with a kernel and a stride "
                f"of 1, got {padding} and {output_padding}"
            )
        window = kernel_size, stride, padding, sizes(dilation)
        sparse.SparseConvolution.__init__(
            self,
            in_channels,
            out_channels,
            *window,
            groups,
            bias,
            indice_key,
            output_padding=sizes(output_padding) if transposed else 0,
        )
        self.subm = subm  # only now, since the native layer refuses its stride
        if transposed:  # spconv leaves the dilation out of the output's shape
            axes = zip(self.output_padding, self.kernel_size, self.dilation, strict=True)
            self.output_padding = tuple(extra - (size - 1) * (spacing - 1) for extra, size, spacing in axes)
        self.adopt(algo, record_voxel_count and not (subm or inverse), name)
        if device is not None or dtype is not None:
            self.to(device=device, dtype=dtype)

    def forward(self, input: sparse.SparseConvTensor) -> sparse.SparseConvTensor:
        if self.conv1x1:
            return input.replace_feature(self._pointwise(input.features))
        if self.inverse:
            return self.with_repeats(super().forward(input))
        if not self.subm:
            return self.resample(super().forward, input)
        repeats = input.split_repeats()
        output = super().forward(input if repeats is None else repeats[0])
        if self.indice_key is not None:
            self._store_key(output, self.indice_key)
        return output if repeats is None else self._on_all_rows(input, *repeats, output)

    def _pointwise(self, features: Tensor) -> Tensor:
        if features.shape[1] != self.in_channels:
            raise ValueError(
                f"{type(self).__name__}: features must be [N, {self.in_channels}], got {list(features.shape)}"
            )
        return F.linear(features, self.weight.reshape(self.in_channels, self.out_channels).T, self.bias)

    def _store_key(self, output: sparse.SparseConvTensor, key: str) -> None:
        """Rulebooks are shared without it, but models look for it."""
        step = output.indice_dict.get(key)
        if step is None:
            self.store_submanifold(output, key)
        elif step.kernel_size != tuple(self.kernel_size):
            raise ValueError(
                f"{type(self).__name__}: indice_key {key!r} is shared by kernels of {list(step.kernel_size)} "
                f"and {self.kernel_size}, which spconv 2.3 refuses too. Earlier versions ran the second on "
                "the first one's rules. To let each use its own kernel, give them different keys"
            )

    def _on_all_rows(
        self,
        input: sparse.SparseConvTensor,
        firsts: sparse.SparseConvTensor,
        sites: Tensor,
        output: sparse.SparseConvTensor,
    ) -> sparse.SparseConvTensor:
        """From the `output` for the `firsts`: at the centre, each row takes the place of its site's first."""
        centre = self.weight.movedim(0, -2)[tuple(size // 2 for size in self.kernel_size)]
        own = F.linear(input.features - group_points(firsts.features, sites), centre)
        result = input.replace_feature(group_points(output.features, sites) + own)
        result.indice_dict = output.indice_dict
        return result

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        """A pointwise weight of `driveops.sparse` is `[O, C]`, and comes with a buffer that says so."""
        key = f"{prefix}weight"
        if (
            self.conv1x1
            and key in state_dict
            and state_dict.pop(f"{prefix}saved_by_driveops", None) is not None
        ):
            state_dict[key] = state_dict[key].flatten(1).T.reshape(state_dict[key].shape)
        super()._load_from_state_dict(state_dict, prefix, *others)


def _are_all(size: Size, value: int) -> bool:
    return set(size) == {value} if isinstance(size, list | tuple) else size == value


class _SparseConv(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shape = self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        super().__init__(
            *shape,
            False,
            0,
            self.transposed,
            False,
            indice_key,
            algo,
            fp32_accum,
            record_voxel_count,
            name=name,
        )


class _SparseConvTranspose(_SparseConv):
    transposed = True


class _SubMConv(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shape = self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        super().__init__(
            *shape, subm=True, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum, name=name
        )


class _SparseInverseConv(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shape = self.ndim, in_channels, out_channels, kernel_size
        super().__init__(
            *shape,
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


SparseConv1d, SparseConv2d, SparseConv3d, SparseConv4d = for_each_ndim(_SparseConv, "SparseConv")
SubMConv1d, SubMConv2d, SubMConv3d, SubMConv4d = for_each_ndim(_SubMConv, "SubMConv")
SparseInverseConv1d, SparseInverseConv2d, SparseInverseConv3d, SparseInverseConv4d = for_each_ndim(
    _SparseInverseConv, "SparseInverseConv"
)
SparseConvTranspose1d, SparseConvTranspose2d, SparseConvTranspose3d, SparseConvTranspose4d = for_each_ndim(
    _SparseConvTranspose, "SparseConvTranspose"
)
