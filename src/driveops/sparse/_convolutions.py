import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from driveops._arguments import whole_numbers
from driveops._torch_internals import allows_tf32, assert_async, check, is_any_autocast_enabled
from driveops.sparse._layouts import NATIVE
from driveops.sparse._marks import MARK, has_weight, is_marked, remember_pair
from driveops.sparse._rules import Size, inverse_rules
from driveops.sparse._sites import RuleSet
from driveops.sparse._sparse_conv import WEIGHT_LAYOUTS, convolve
from driveops.sparse._tensor import SparseConvTensor
from driveops.sparse._window_layer import WindowLayer


class Convolution(WindowLayer):
    """The weights, and a forward pass for each kind of convolution."""

    bias: Tensor | None
    subm = False
    inverse = False
    _layout = NATIVE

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
        *,
        capacity: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, indice_key, capacity)
        if groups != 1:
            raise self._error("groups", "1", groups)
        if self.subm and set(self.stride) != {1}:
            raise self._error("stride", "1", stride)
        if self.subm and capacity is not None:
            raise self._error("capacity", "None, since the output has the input's rows", capacity)
        if min(whole_numbers(type(self).__name__, "channels", (in_channels, out_channels))) < 0:
            raise self._error("in_channels and out_channels", "at least 0", (in_channels, out_channels))
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.weight = nn.Parameter(torch.empty(self._shape(self._layout)))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        if self._is_ambiguous():
            self.register_buffer(MARK, torch.ones(1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As in `nn.Conv3d`."""
        bound = max(self.in_channels * math.prod(self.kernel_size), 1) ** -0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}, bias={self.bias is not None}"
        )

    def _submanifold(self, input: SparseConvTensor) -> SparseConvTensor:
        sites, unverified = self._sites_of(input)
        rules = sites.submanifold(tuple(self.kernel_size), tuple(self.dilation))
        return input._moved_to(
            sites, self._verified(self._convolve(input.features, rules), sites, unverified)
        )

    def _strided(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._stride_over(input, self._convolve)

    def _inverse(self, input: SparseConvTensor) -> SparseConvTensor:
        sites, unverified = self._sites_of(input)
        if self.indice_key not in input._steps:
            known = list(input._steps)
            raise self._error(
                "indice_key", f"that of an earlier strided layer, one of {known}", repr(self.indice_key)
            )
        step = input._steps[self.indice_key]
        if tuple(self.kernel_size) != step.kernel_size:
            raise self._error(
                "kernel_size", f"{step.kernel_size} as in {self.indice_key!r}", self.kernel_size
            )
        coords, expected = sites.coords, step.outputs.coords
        if coords is not expected and torch.compiler.is_compiling():
            check(coords.shape[0] == expected.shape[0])
            assert_async(
                (coords == expected).all(), f"input must be on the sites that {self.indice_key!r} gave"
            )
        elif coords is not expected and not torch.equal(coords, expected):
            raise self._error(
                "input", f"on the sites that {self.indice_key!r} gave, in their order", "others"
            )
        rules = RuleSet(inverse_rules(step.rules, step.inputs.coords.shape[0]))
        features = self._verified(self._convolve(input.features, rules), sites, unverified)
        output = input._moved_to(step.inputs, features)
        output._overflows = (*output._overflows, *sites.overflows)
        return output

    def _convolve(self, features: Tensor, rules: RuleSet) -> Tensor:
        # A module's `__getattr__` is slow. Parametrizations and sharding take a name out of its parameters.
        own: dict[str, Any] = self._parameters
        weight, bias = (
            (own["weight"], own["bias"]) if "weight" in own and "bias" in own else (self.weight, self.bias)
        )
        weight = weight.contiguous()
        num_channels = weight.shape[-1 if self._layout == NATIVE else -2]
        if features.shape[1] != num_channels:
            raise self._error("features", f"[N, {num_channels}]", list(features.shape))
        if is_any_autocast_enabled():
            device = features.device.type
            if device != "meta" and torch.is_autocast_enabled(device) and features.dtype != torch.float64:
                dtype = torch.get_autocast_dtype(device)
                features, weight = features.to(dtype), weight.to(dtype)
        options = rules.is_mirrored, rules.grouped(), allows_tf32(), WEIGHT_LAYOUTS[self._layout]
        output: Tensor = convolve(features, rules.table, weight, bias, *options)
        return output

    def _shape(self, layout: str) -> list[int]:
        sizes = {"O": [self.out_channels], "K": self.kernel_size, "C": [self.in_channels]}
        return [size for axes in layout for size in sizes[axes]]

    def _is_pointwise(self) -> bool:
        return set(self.kernel_size) == {1} if self.subm or self.inverse else self._window().is_pointwise()

    def _is_ambiguous(self) -> bool:
        """Whether libraries with this layout compute different things from one weight."""
        if self._layout == NATIVE:
            return self._is_pointwise() and (self.inverse or min(self.in_channels, self.out_channels) > 1)
        return not self.inverse and self._window().is_dilated()

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        remember_pair(destination, prefix)

    def _load_from_state_dict(self, state_dict: Mapping[str, Any], prefix: str, *others: Any) -> None:
        key, shape, errors = f"{prefix}weight", self.weight.shape, others[-1]
        saved = getattr(state_dict.get(key), "shape", shape)
        if saved != shape:
            if sorted(saved) == sorted(shape):
                errors.append(f"{key} has another library's layout: see driveops.sparse.convert_weights")
        elif self._is_ambiguous() and has_weight(state_dict, prefix) and not is_marked(state_dict, prefix):
            # Not one of `errors`, which mmengine and others only log.
            is_native = self._layout == NATIVE
            kind, libraries = (
                ("a kernel of 1", "'spconv2'") if is_native else ("a dilation", "'mx_driving', 'mmcv'")
            )
            raise ValueError(
                f"{type(self).__name__}: {key} has {kind}, so its meaning depends on the library that saved "
                "it, and the file does not tell. Load driveops.sparse.convert_weights(model, state_dict, "
                f"layout=...) with {libraries} or, for a weight of driveops, 'driveops'"
            )
        super()._load_from_state_dict(state_dict, prefix, *others)


class _SubMConv(Convolution):
    subm = True
    forward = Convolution._submanifold


class _SparseInverseConv(Convolution):
    inverse = True

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size, indice_key: str, bias: bool = True
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias=bias, indice_key=indice_key)

    forward = Convolution._inverse


class SubMConv3d(_SubMConv):
    """`nn.Conv3d` read at the input's sites, whose order it keeps. The kernel is always centred, so `padding`
    has no effect; nor has `indice_key`, since layers on the same sites share their rules anyway. `stride` and
    `groups` must be 1. `weight` is `[out_channels, *kernel_size, in_channels]`."""

    ndim = 3


class SparseConv3d(Convolution):
    """`nn.Conv3d` at the outputs whose window has an active site, in ascending order. With a kernel and a
    stride of 1 and no padding, rows keep their order. `indice_key` names the layer for an inverse one. With a
    `capacity` the output is padded to that many rows, and the layer does not wait for a GPU."""

    ndim = 3
    forward = Convolution._strided


class SparseInverseConv3d(_SparseInverseConv):
    """Goes back to the input sites, and their order, of the strided layer or pool with this `indice_key` and
    kernel size. It is `nn.ConvTranspose3d` read at those sites."""

    ndim = 3


class SubMConv2d(_SubMConv):
    """`SubMConv3d` on two axes."""

    ndim = 2


class SparseConv2d(Convolution):
    """`SparseConv3d` on two axes."""

    ndim = 2
    forward = Convolution._strided


class SparseInverseConv2d(_SparseInverseConv):
    """`SparseInverseConv3d` on two axes."""

    ndim = 2
