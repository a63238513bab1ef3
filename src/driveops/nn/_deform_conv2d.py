"""Four modules that load the state dicts of mmcv's of the same names."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from driveops._arguments import repeated
from driveops.camera._deform_conv2d import deform_conv2d
from driveops.nn._constants import Device

_Size = int | Sequence[int]


class _DeformConv(nn.Module):
    bias: Tensor | None
    _predicted_per_sample = 0  # the channels of `conv_offset` for each sample, if there is that layer

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Size,
        stride: _Size = 1,
        padding: _Size = 0,
        dilation: _Size = 1,
        groups: int = 1,
        deform_groups: int = 1,
        bias: bool = False,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        for name, count, divided in (
            ("groups", groups, (in_channels, out_channels)),
            ("deform_groups", deform_groups, (in_channels,)),
        ):
            if count < 1 or any(channels % count for channels in divided):
                raise ValueError(
                    f"{type(self).__name__}: {name} must be a divisor of the channels {divided}, got {count}"
                )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.groups, self.deform_groups = groups, deform_groups
        self.kernel_size = self._pair("kernel_size", kernel_size)
        self.stride = self._pair("stride", stride)
        self.padding = self._pair("padding", padding)
        self.dilation = self._pair("dilation", dilation)
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        self.weight = nn.Parameter(
            torch.empty(out_channels, in_channels // groups, *self.kernel_size, **factory)
        )
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels, **factory)) if bias else None)
        if self._predicted_per_sample:
            predicted = self._predicted_per_sample * self._num_samples()
            self.conv_offset = nn.Conv2d(
                in_channels, predicted, self.kernel_size, self.stride, self.padding, self.dilation, **factory
            )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """The weight as in `nn.Conv2d`, and all else 0, so that the offsets start at zero."""
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        for parameter in self.parameters():
            if parameter is not self.weight:
                nn.init.zeros_(parameter)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}, "
            f"padding={self.padding}, dilation={self.dilation}, groups={self.groups}, "
            f"deform_groups={self.deform_groups}, bias={self.bias is not None}"
        )

    def _pair(self, name: str, size: _Size) -> tuple[int, int]:
        sizes = repeated(size, 2)
        if len(sizes) != 2:
            raise ValueError(f"{type(self).__name__}: {name} must be one or two integers, got {size}")
        return sizes[0], sizes[1]

    def _num_samples(self) -> int:
        return self.deform_groups * math.prod(self.kernel_size)

    def _convolve(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        # The function would take any other groups that the shapes allow.
        for name, tensor, channels in (
            ("input", input, self.in_channels),
            ("offset", offset, 2 * self._num_samples()),
        ):
            if tensor.dim() == 4 and tensor.shape[1] != channels:
                raise ValueError(
                    f"{type(self).__name__}: {name} must be of {channels} channels, got {list(tensor.shape)}"
                )
        weight: Tensor = self.weight
        if (
            input.is_cuda
            and torch.is_autocast_enabled("cuda")
            and input.dtype == torch.get_autocast_dtype("cuda")
        ):
            weight = weight.to(input.dtype)  # as `nn.Conv2d` does, for tensor cores
        return deform_conv2d(input, offset, weight, self.bias, self.stride, self.padding, self.dilation, mask)


class _ModulatedDeformConv(_DeformConv):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Size,
        stride: _Size = 1,
        padding: _Size = 0,
        dilation: _Size = 1,
        groups: int = 1,
        deform_groups: int = 1,
        bias: bool = True,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *window, groups, deform_groups, bias, device=device, dtype=dtype
        )


class DeformConv2d(_DeformConv):
    """`driveops.deform_conv2d` as a layer, called with `input` and `offset`. It has no bias by default.

    `deform_groups` is the number of groups of input channels that each have their own offsets.
    The layer loads mmcv's state dicts, and takes no `im2col_step`. Under CUDA autocast it casts its weight if
    the input is half, so that it runs on tensor cores.

    Example:
        >>> DeformConv2d(4, 6, 3, padding=1)(torch.ones(1, 4, 5, 7), torch.zeros(1, 18, 5, 7)).shape
        torch.Size([1, 6, 5, 7])
    """

    def forward(self, input: Tensor, offset: Tensor) -> Tensor:
        return self._convolve(input, offset)


class ModulatedDeformConv2d(_ModulatedDeformConv):
    """`DeformConv2d` with a mask, which is used as given. It has a bias by default."""

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        return self._convolve(input, offset, mask)


class DeformConv2dPack(_DeformConv):
    """`DeformConv2d` with a layer `conv_offset` for its offsets, so that it can replace an `nn.Conv2d`."""

    _predicted_per_sample = 2

    def forward(self, input: Tensor) -> Tensor:
        return self._convolve(input, self.conv_offset(input))


class ModulatedDeformConv2dPack(_ModulatedDeformConv):
    """DCNv2. Two thirds of `conv_offset` are the offsets, and the sigmoid of the last third is the mask.

    Example:
        >>> list(ModulatedDeformConv2dPack(4, 6, 3).state_dict())
        ['weight', 'bias', 'conv_offset.weight', 'conv_offset.bias']
    """

    _predicted_per_sample = 3

    def forward(self, input: Tensor) -> Tensor:
        offset, logits = self.conv_offset(input).split([2 * self._num_samples(), self._num_samples()], dim=1)
        return self._convolve(input, offset, logits.sigmoid())
