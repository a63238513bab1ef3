"""mx_driving's sparse tensor and convolutions: its arguments, attributes and weights on the native layers."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor, nn

from driveops import sparse
from driveops.compat._common.arguments import Number, integer, integers
from driveops.sparse._convolutions import Convolution
from driveops.sparse._rules import Size
from driveops.sparse._sites import Sizes, Step, Window

if TYPE_CHECKING:
    from typing_extensions import Self


class SparseConvTensor(sparse.SparseConvTensor):
    """The native tensor, with mx_driving's attributes. `grid` is kept, and no layer reads it."""

    grid: Tensor | None = None
    _kernel_sizes: ClassVar[Mapping[str, Sizes]] = {}  # by the keys of earlier submanifold layers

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
    def _new_caches() -> dict[str, Any]:
        return {**sparse.SparseConvTensor._new_caches(), "_kernel_sizes": {}}

    @property
    def indice_dict(self) -> dict[str, Step]:
        """What earlier layers left under their `indice_key`. It may be handed to another tensor."""
        return self._steps

    @indice_dict.setter
    def indice_dict(self, steps: dict[str, Step]) -> None:
        self._steps = steps

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    @property
    def sparity(self) -> float:
        """The share of the sites that are active."""
        return self._coords().shape[0] / max(self.batch_size * self.spatial_size, 1)

    def find_indice_pair(self, key: str | None) -> Step | None:
        return None if key is None else self._steps.get(key)

    def replace_feature(self, features: Tensor) -> "Self":
        replaced = super().replace_feature(features)
        replaced._assign(grid=self.grid, _kernel_sizes=self._kernel_sizes)
        return replaced


class SparseConvolution(Convolution):
    """A strided, submanifold or inverse convolution with a weight of `[*kernel_size, C, O]`.

    `mode` chooses the initial values only. `fused_bn` is a label, which `SparseSequential.fused` sets.
    """

    _layout = "KCO"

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
        if ndim not in (1, 2, 3):
            raise self._error("ndim", "1, 2 or 3", ndim)
        if transposed:
            raise self._error("transposed", "False (SparseInverseConv3d undoes a strided layer)", transposed)
        self.ndim, self.mode, self.inverse = ndim, mode, inverse  # which the base class needs
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, indice_key
        )
        self.output_padding = self._for_each_axis("output_padding", output_padding, least=0)
        if any(self.output_padding):
            raise self._error("output_padding", "0", output_padding)
        self.subm, self.transposed, self.fused_bn = subm, transposed, fused_bn
        self.conv1x1 = math.prod(self.kernel_size) == 1
        for name in "kernel_size", "stride", "padding", "dilation", "output_padding":
            setattr(self, name, list(getattr(self, name)))  # models compare them with lists

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.mode == "mmcv":  # which counts the inputs as if the first axis were the output channels
            bound = max(math.prod(self.weight.shape[1:]), 1) ** -0.5
            nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, input_: sparse.SparseConvTensor) -> sparse.SparseConvTensor:
        if self.inverse:
            return self._inverse(input_)
        if not self.subm:
            return self._strided(input_)
        output = self._submanifold(input_)
        if self.indice_key is not None:
            self._leave_key(input_, output, self.indice_key)
        return output

    def _leave_key(self, input: sparse.SparseConvTensor, output: sparse.SparseConvTensor, key: str) -> None:
        """A submanifold layer needs no key, but models look for it. The original also leaves its rules in its
        input, where they reach the layers of other branches."""
        sites, kernel_size = output._current_sites()[0], tuple(self.kernel_size)
        if key not in output._steps:
            rules = sites.submanifold(kernel_size, tuple(self.dilation))  # those that the layer has just used
            output._steps[key] = Step(sites, sites, rules.table, kernel_size)
        if self._is_pointwise():  # which has no use for rules
            return
        earlier: dict[str, Sizes] = getattr(input, "_kernel_sizes", {})
        step = output._steps[key]  # which may have been handed over with `indice_dict`
        has_rules = step.inputs is step.outputs and max(step.kernel_size) > 1
        first = earlier.get(key, step.kernel_size if has_rules else kernel_size)
        if first != kernel_size:
            raise ValueError(
                f"{type(self).__name__}: indice_key {key!r} is shared by kernels of {first} and "
                f"{kernel_size}. mx_driving and mmcv run the second on the first one's rules, so run such a "
                "checkpoint on mmcv's own layers. To let each use its own kernel, give them different keys"
            )
        for tensor in input, output:
            tensor._assign(_kernel_sizes=earlier | {key: kernel_size})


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
    """`driveops.sparse.SparseConv3d`, with mx_driving's weight."""


class SubMConv3d(_Convolution3d):
    """`driveops.sparse.SubMConv3d`, with mx_driving's weight. `stride` and `padding` have no effect."""

    _is_subm = True


class SparseInverseConv3d(_Convolution3d):
    """`driveops.sparse.SparseInverseConv3d`, with mx_driving's weight. `stride`, `padding` and `dilation`
    have no effect: those of the layer that `indice_key` names apply."""

    _is_inverse = True


def get_conv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    """The grid after `conv3d`. A kernel size of -1 stands for the whole axis."""
    window = Window(*map(tuple, (kernel_size, stride, padding, dilation)))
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
        (size - 1) * step + (taps - 1) * spacing + 1 - 2 * margin + extra
        for size, taps, step, margin, spacing, extra in axes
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
    """The grid after `conv_transpose3d`."""
    if any(size < 1 for size in kernel_size):
        raise ValueError(f"get_deconv_output_size: kernel_size must be at least 1, got {list(kernel_size)}")
    return get_inverse_conv_output_size(input_size, kernel_size, stride, padding, dilation, output_padding)


def _one_for_whole_axes(shape: Sequence[int], kernel_size: Sequence[int]) -> list[int]:
    return [1 if taps == -1 else size for size, taps in zip(shape, kernel_size, strict=True)]
