"""mx_driving's sparse tensor and convolutions: its arguments, attributes and weights on the native layers.

They derive from the classes of `driveops.sparse`, and mix with them. They take empty inputs and any number of
channels.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from torch import Tensor, nn

from driveops import sparse
from driveops.compat._common.arguments import Number, integer, integers, sizes

if TYPE_CHECKING:
    from typing_extensions import Self

Size = int | Sequence[int]
Sizes = tuple[int, ...]


class SparseConvTensor(sparse.SparseConvTensor):
    """The native tensor, with mx_driving's attributes. `grid` is kept, and no layer reads it.

    `features` can be assigned, and it also has `replace_feature`. The values in `indice_dict` are opaque:
    pass them on, but do not read them. A site that is repeated or outside the grid raises, or gives NaN on
    CUDA.
    """

    grid: Tensor | None = None
    _kernel_sizes: Mapping[str, Sizes] = {}  # by the keys of earlier submanifold layers

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[Number],
        batch_size: Number,
        grid: Tensor | None = None,
    ) -> None:
        super().__init__(features, indices, integers(*spatial_shape), integer(batch_size))
        self.grid = grid

    @staticmethod
    def new_caches() -> dict[str, Any]:
        return {"_kernel_sizes": {}}

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    @property
    def sparity(self) -> float:
        """The fraction of the sites that are active."""
        return self.indices.shape[0] / max(self.batch_size * self.spatial_size, 1)

    def find_indice_pair(self, key: str | None) -> object:
        return None if key is None else self.indice_dict.get(key)

    def replace_feature(self, features: Tensor) -> "Self":
        replaced = super().replace_feature(features)
        replaced.grid, replaced._kernel_sizes = self.grid, self._kernel_sizes
        return replaced


class SparseConvolution(sparse.SparseConvolution):
    """A strided, submanifold or inverse convolution with a weight of `[*kernel_size, C, O]`.

    `mode` chooses the initial values only. `fused_bn` is a label, which `SparseSequential.fused` sets.

    It takes 1 to 3 axes, and `groups` must be 1. `transposed` and `output_padding` raise.
    """

    weight_layout = "KCO"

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
        fused_bn: bool = False,
        mode: str = "mmcv",
    ) -> None:
        name = type(self).__name__
        if ndim not in (1, 2, 3):
            raise ValueError(f"{name}: ndim must be 1, 2 or 3, got {ndim}")
        if transposed:
            raise ValueError(
                f"{name}: transposed must be False (SparseInverseConv3d undoes a strided layer), "
                f"got {transposed}"
            )
        self.ndim, self.mode, self.inverse = ndim, mode, inverse  # which the base class needs
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, indice_key
        )
        if sizes(output_padding) not in (0, [0] * ndim):
            raise ValueError(f"{name}: output_padding must be 0, got {output_padding}")
        self.subm, self.transposed, self.fused_bn = subm, transposed, fused_bn
        self.conv1x1 = math.prod(self.kernel_size) == 1
        for field in "kernel_size", "stride", "padding", "dilation", "output_padding":
            setattr(self, field, list(getattr(self, field)))  # models compare them with lists

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.mode == "mmcv":  # which counts the inputs as if the first axis were the output channels
            bound = max(math.prod(self.weight.shape[1:]), 1) ** -0.5
            nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, input_: sparse.SparseConvTensor) -> sparse.SparseConvTensor:
        output = super().forward(input_)
        if self.subm and not self.inverse and self.indice_key is not None:
            self._store_key(input_, output, self.indice_key)
        return output

    def _store_key(self, input: sparse.SparseConvTensor, output: sparse.SparseConvTensor, key: str) -> None:
        """A submanifold layer needs no key, but models look for it. The original also leaves its rules in its
        input, where they reach the layers of other branches."""
        steps, kernel_size = output.indice_dict, tuple(self.kernel_size)
        if key not in steps:
            self.store_submanifold(output, key)
        if self.is_pointwise():  # which has no use for rules
            return
        earlier: dict[str, Sizes] = getattr(input, "_kernel_sizes", {})
        step = steps[key]  # which may have been handed over with `indice_dict`
        has_rules = step.keeps_sites() and max(step.kernel_size) > 1
        first = earlier.get(key, step.kernel_size if has_rules else kernel_size)
        if first != kernel_size:
            raise ValueError(
                f"{type(self).__name__}: indice_key {key!r} is shared by kernels of {first} and "
                f"{kernel_size}. mx_driving and mmcv run the second on the first one's rules, so run such a "
                "checkpoint on mmcv's own layers. To let each use its own kernel, give them different keys"
            )
        for tensor in input, output:
            cast(SparseConvTensor, tensor)._kernel_sizes = earlier | {key: kernel_size}


class _Convolution3d(SparseConvolution):
    _is_subm = False
    _is_inverse = False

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
        mode: str = "mmcv",
    ) -> None:
        super().__init__(
            3,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            subm=self._is_subm,
            inverse=self._is_inverse,
            indice_key=indice_key,
            mode=mode,
        )


class SparseConv3d(_Convolution3d):
    """`driveops.sparse.SparseConv3d`, with mx_driving's weight.

    Dilation is applied, with any stride; the original changes only the output's shape. Rows ascend, but keep
    their order with a kernel and a stride of 1 and no padding.
    """


class SubMConv3d(_Convolution3d):
    """`driveops.sparse.SubMConv3d`, with mx_driving's weight. `stride` and `padding` have no effect.

    Unlike in the original, dilation is applied. A key that different kernels share raises, since the original
    would run the second on the first one's rules. A kernel of 1 may share any.
    """

    _is_subm = True


class SparseInverseConv3d(_Convolution3d):
    """`driveops.sparse.SparseInverseConv3d`, with mx_driving's weight. `stride`, `padding` and `dilation`
    have no effect: those of the layer that `indice_key` names apply.

    It returns to the sites before the layer with its `indice_key`. An unknown key, another kernel size or
    other input sites raise.
    """

    _is_inverse = True


def get_conv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    """The grid after `conv3d`. A kernel size of -1 stands for the whole axis."""
    window = sparse.Window(*map(tuple, (kernel_size, stride, padding, dilation)))
    return _one_for_whole_axes(window.output_shape(input_size), kernel_size)


def get_inverse_conv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
) -> list[int]:
    """The grid after `conv_transpose3d`. A kernel size of -1 gives 1."""
    axes = zip(input_size, kernel_size, stride, padding, dilation, output_padding, strict=True)
    shape = [
        (size - 1) * step + (kernel - 1) * spacing + 1 - 2 * margin + extra
        for size, kernel, step, margin, spacing, extra in axes
    ]
    return _one_for_whole_axes(shape, kernel_size)


def get_deconv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
) -> list[int]:
    """The grid after `conv_transpose3d`. Unlike the original, it counts the dilation."""
    if any(size < 1 for size in kernel_size):
        raise ValueError(f"get_deconv_output_size: kernel_size must be at least 1, got {list(kernel_size)}")
    return get_inverse_conv_output_size(input_size, kernel_size, stride, padding, dilation, output_padding)


def _one_for_whole_axes(shape: Sequence[int], kernel_size: Sequence[int]) -> list[int]:
    return [1 if kernel == -1 else size for size, kernel in zip(shape, kernel_size, strict=True)]
