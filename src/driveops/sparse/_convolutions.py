import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from driveops._arguments import as_ints
from driveops._torch_internals import check, is_any_autocast_enabled
from driveops.sparse._graph_checks import require_in_graph
from driveops.sparse._layouts import NATIVE
from driveops.sparse._rulebook import Rulebook
from driveops.sparse._rules import Size, inverse_rules
from driveops.sparse._sites import Step
from driveops.sparse._sparse_conv import WEIGHT_LAYOUTS
from driveops.sparse._tensor import SparseConvTensor
from driveops.sparse._weight_marker import MARKER, has_marker, has_weight, remember_marked_weight
from driveops.sparse._window_layer import WindowLayer


class SparseConvolution(WindowLayer):
    """The base class of the sparse convolutions, for layers with another library's arguments or weights.

    A subclass sets these as class attributes, or on the instance before it calls `__init__`:

    | Attribute | Default | Meaning |
    |---|---|---|
    | `ndim` | none | The number of spatial axes, from 1 to 4 |
    | `subm` | False | A submanifold layer, as `SubMConv3d` |
    | `inverse` | False | An inverse layer, as `SparseInverseConv3d` |
    | `transposed` | False | As `SparseConvTranspose3d`. With none of the three, it is as `SparseConv3d` |
    | `weight_layout` | `"OKC"` | `[O, *kernel_size, C]`, or `"KCO"` for `[*kernel_size, C, O]` |
    | `reads_pointwise_as_co` | False | It is pointwise, and its own `forward` reads the weight as spconv 2 |

    `convert_weights` finds all subclasses. Under autocast a layer casts its features and weight, as
    `nn.Conv3d` does, and sums in float32. Limits and determinism are those of `sparse_conv` and the functions
    that build rules.

    Libraries read some weights of the same shape differently: a pointwise one in `"OKC"`, and a dilated one
    in `"KCO"`. Such a layer has a buffer, `saved_by_driveops`. `load_state_dict` refuses a weight that comes
    without it, with any `strict`, even one that was put into the model's own state dict. Pass such a
    checkpoint through `convert_weights`. A pointwise layer with one input or output channel needs no buffer,
    unless it is an inverse one.

    Args:
        kernel_size: one number, or one for each axis, like `stride`, `padding` and `dilation`.
        groups: must be 1.
        indice_key: the name under which a strided layer stores its rules for an inverse one.
        output_padding: what a transposed layer adds to the far end of each axis. A negative one crops it.
        capacity: the number of output rows of a strided or transposed layer. See `SparseConv3d`.

    Example:
        >>> class LineConv(SparseConvolution):
        ...     ndim, subm, weight_layout = 1, True, "KCO"
        >>> layer = LineConv(2, 8, kernel_size=3)
        >>> layer.weight.shape, layer(SparseConvTensor(torch.ones(1, 2), torch.tensor([[0, 1]]), [4], 1))
        (torch.Size([3, 2, 8]), SparseConvTensor(features=[1, 8], spatial_shape=[4], batch_size=1))
    """

    bias: Tensor | None
    subm = False
    inverse = False
    transposed = False
    weight_layout = NATIVE
    reads_pointwise_as_co = False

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
        output_padding: Size = 0,
        capacity: int | None = None,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, indice_key, capacity)
        if self.weight_layout not in WEIGHT_LAYOUTS:
            raise self._error("weight_layout", f"one of {tuple(WEIGHT_LAYOUTS)}", repr(self.weight_layout))
        if groups != 1:
            raise self._error("groups", "1", groups)
        if self.subm and set(self.stride) != {1}:
            raise self._error("stride", "1", stride)
        if self.subm and capacity is not None:
            raise self._error("capacity", "None, since the output has the input's rows", capacity)
        self.output_padding = self._for_each_axis("output_padding", output_padding, minimum=None)
        if any(self.output_padding) and not self.transposed:
            raise self._error("output_padding", "0 unless the layer is transposed", output_padding)
        if min(as_ints(type(self).__name__, "channels", (in_channels, out_channels))) < 0:
            raise self._error("in_channels and out_channels", "at least 0", (in_channels, out_channels))
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        self.weight = nn.Parameter(torch.empty(self._shape(self.weight_layout), **factory))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels, **factory)) if bias else None)
        if self._is_ambiguous():
            self.register_buffer(MARKER, torch.ones(1, **factory))
        self.reset_parameters()

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """Convolves as `inverse`, `subm` and `transposed` say. The result has the class of `input`."""
        if self.inverse:
            return self._inverse(input)
        if self.subm:
            return self._submanifold(input)
        return self._transposed(input) if self.transposed else self._strided(input)

    def is_pointwise(self) -> bool:
        """Whether each output reads only its own site."""
        return set(self.kernel_size) == {1} if self.subm or self.inverse else self.window().is_pointwise()

    def store_submanifold(self, output: SparseConvTensor, key: str) -> None:
        """Stores this submanifold layer's rules in the `indice_dict` of its output.

        `forward` does not, since layers share rulebooks anyway. Models of other libraries look for the key.
        """
        if not self.subm:
            raise self._error("subm", "true for store_submanifold", self.subm)
        sites, kernel_size = output._current_sites()[0], tuple(self.kernel_size)
        rules = sites.submanifold(kernel_size, tuple(self.dilation))  # cached by the forward pass
        output._steps[key] = Step(sites, sites, rules.table, kernel_size)

    def reset_parameters(self) -> None:
        """As in `nn.Conv3d`."""
        bound = max(self.in_channels * math.prod(self.kernel_size), 1) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)
        if hasattr(self, MARKER):  # which `to_empty` leaves unset
            nn.init.ones_(getattr(self, MARKER))

    def extra_repr(self) -> str:
        window = super().extra_repr() + (f", output_padding={self.output_padding}" if self.transposed else "")
        return f"{self.in_channels}, {self.out_channels}, {window}, bias={self.bias is not None}"

    def _submanifold(self, input: SparseConvTensor) -> SparseConvTensor:
        sites, unverified = self._sites_of(input)
        rules = sites.submanifold(tuple(self.kernel_size), tuple(self.dilation))
        return input._moved_to(
            sites, self._verified(self._convolve(input.features, rules), sites, unverified)
        )

    def _strided(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._stride_over(input, self._convolve)

    def _transposed(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._stride_over(input, self._convolve, tuple(self.output_padding))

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
        coords, expected, is_same = sites.coords, step.outputs.coords, None
        if coords is not expected and torch.compiler.is_compiling():
            check(coords.shape[0] == expected.shape[0])
            is_same = (coords == expected).all()
            if is_same.is_cpu:  # a GPU would be waited for, so it gives NaN
                message = f"{type(self).__name__}: input must be on the sites that {self.indice_key!r} gave"
                is_same = require_in_graph(is_same, message)
        elif coords is not expected and not torch.equal(coords, expected):
            raise self._error(
                "input", f"on the sites that {self.indice_key!r} gave, in their order", "others"
            )
        rules = Rulebook(inverse_rules(step.rules, step.inputs.coords.shape[0]))
        features = self._verified(self._convolve(input.features, rules), sites, unverified)
        if is_same is not None:
            features = features + torch.where(is_same, 0.0, math.nan)
        output = input._moved_to(step.inputs, features)
        output._overflows = (*output._overflows, *sites.overflows)
        return output

    def _convolve(self, features: Tensor, rules: Rulebook) -> Tensor:
        # A module's `__getattr__` is slow. Parametrizations and sharding take a name out of its parameters.
        own: dict[str, Any] = self._parameters
        weight, bias = (
            (own["weight"], own["bias"]) if "weight" in own and "bias" in own else (self.weight, self.bias)
        )
        weight = weight.contiguous()
        num_channels = weight.shape[-1 if self.weight_layout == NATIVE else -2]
        if features.shape[1] != num_channels:
            raise self._error("features", f"[N, {num_channels}]", list(features.shape))
        if is_any_autocast_enabled():
            device = features.device.type
            if device != "meta" and torch.is_autocast_enabled(device) and features.dtype != torch.float64:
                dtype = torch.get_autocast_dtype(device)
                features, weight = features.to(dtype), weight.to(dtype)
        return rules.group().conv(features, weight, bias, self.weight_layout)

    def _shape(self, layout: str) -> list[int]:
        sizes = {"O": [self.out_channels], "K": self.kernel_size, "C": [self.in_channels]}
        return [size for axes in layout for size in sizes[axes]]

    def _is_ambiguous(self) -> bool:
        """Whether libraries with this layout compute different things from one weight."""
        if self.reads_pointwise_as_co:
            return False  # its state dict is spconv's
        if self.weight_layout == NATIVE:
            return self.is_pointwise() and (self.inverse or min(self.in_channels, self.out_channels) > 1)
        return not self.inverse and self.window().is_dilated()

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        remember_marked_weight(destination, prefix)

    def _load_from_state_dict(self, state_dict: Mapping[str, Any], prefix: str, *others: Any) -> None:
        key, shape, errors = f"{prefix}weight", self.weight.shape, others[-1]
        saved = getattr(state_dict.get(key), "shape", shape)
        if saved != shape:
            if sorted(saved) == sorted(shape):
                errors.append(f"{key} has another library's layout: see driveops.sparse.convert_weights")
        elif self._is_ambiguous() and has_weight(state_dict, prefix) and not has_marker(state_dict, prefix):
            # Not one of `errors`, which mmengine and others only log.
            is_native = self.weight_layout == NATIVE
            kind, libraries = (
                ("a kernel of 1", "'spconv2'") if is_native else ("a dilation", "'mx_driving', 'mmcv'")
            )
            raise ValueError(
                f"{type(self).__name__}: {key} has {kind}, so its meaning depends on the library that saved "
                "it, and the file does not tell. Load driveops.sparse.convert_weights(model, state_dict, "
                f"layout=...) with {libraries} or, for a weight of driveops, 'driveops'"
            )
        super()._load_from_state_dict(state_dict, prefix, *others)


# Each layer below binds its own pass as `forward`, which saves a call.
class _SubMConv(SparseConvolution):
    subm = True
    forward = SparseConvolution._submanifold


class _SparseConv(SparseConvolution):
    forward = SparseConvolution._strided


class _SparseConvTranspose(SparseConvolution):
    transposed = True
    forward = SparseConvolution._transposed


class _SparseInverseConv(SparseConvolution):
    inverse = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        indice_key: str,
        bias: bool = True,
        *,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            bias=bias,
            indice_key=indice_key,
            device=device,
            dtype=dtype,
        )

    forward = SparseConvolution._inverse


class SubMConv3d(_SubMConv):
    """Submanifold sparse convolution: `nn.Conv3d` read at the input's sites, whose order it keeps.

    The kernel is always centred, as with a padding of `kernel_size // 2 * dilation`, so `padding` has no
    effect. Nor has `indice_key`, since layers on the same sites share their rulebooks anyway. `stride` must
    be 1. `weight` is `[out_channels, *kernel_size, in_channels]`, as in spconv 2.2. `SparseConvolution` has
    the arguments, and the rules for autocast and checkpoints.
    """

    ndim = 3


class SparseConv3d(_SparseConv):
    """Sparse convolution: `nn.Conv3d` at the outputs whose window holds an active site, in ascending order.

    The number of outputs depends on the data, so the layer synchronizes with a GPU, and its output has no
    padding. With a `capacity` it does not synchronize. The output then has that many rows, and the spare ones
    are padding. More outputs raise `ValueError` on the CPU. On CUDA they make the features and gradients NaN,
    and `has_overflowed()` true. A 3x3x3 layer of stride 2 can have up to 8 times its input's rows, so measure
    on your data. `capacity` may also be assigned later.

    With a kernel and a stride of 1 and no padding, the layer keeps its input's rows and their order, whatever
    its capacity. `weight` is as in `SubMConv3d`, and `SparseConvolution` has the arguments.
    """

    ndim = 3


class SparseInverseConv3d(_SparseInverseConv):
    """Inverse sparse convolution: `nn.ConvTranspose3d` read at the sites before a strided layer or pool.

    That layer must have the same `indice_key` and kernel size, and the input must be on its output sites, in
    their order. The result has its input sites, in their order. `weight` is as in `SubMConv3d`. Other sites
    raise `ValueError`, or give NaN in a graph that was compiled for CUDA.
    """

    ndim = 3


class SparseConvTranspose3d(_SparseConvTranspose):
    """Transposed sparse convolution: `nn.ConvTranspose3d` at the outputs that an active site reaches.

    Unlike `SparseInverseConv3d` it makes new sites, up to one for each input and kernel offset, and needs no
    earlier layer. Their order, `capacity` and `indice_key` are as in `SparseConv3d`. `weight` is as in
    `SubMConv3d`: that of `nn.ConvTranspose3d` with its first axis moved last. `SparseConvolution` has the
    arguments, which are in spconv's order, so `output_padding` is a keyword.

    Example:
        >>> x = SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 1, 2, 3]]), [5, 5, 5], 1)
        >>> SparseConvTranspose3d(4, 16, kernel_size=2, stride=2)(x)
        SparseConvTensor(features=[8, 16], spatial_shape=[10, 10, 10], batch_size=1)
    """

    ndim = 3


class SubMConv1d(_SubMConv):
    """`SubMConv3d` on one axis."""

    ndim = 1


class SparseConv1d(_SparseConv):
    """`SparseConv3d` on one axis."""

    ndim = 1


class SparseInverseConv1d(_SparseInverseConv):
    """`SparseInverseConv3d` on one axis."""

    ndim = 1


class SparseConvTranspose1d(_SparseConvTranspose):
    """`SparseConvTranspose3d` on one axis."""

    ndim = 1


class SubMConv2d(_SubMConv):
    """`SubMConv3d` on two axes."""

    ndim = 2


class SparseConv2d(_SparseConv):
    """`SparseConv3d` on two axes."""

    ndim = 2


class SparseInverseConv2d(_SparseInverseConv):
    """`SparseInverseConv3d` on two axes."""

    ndim = 2


class SparseConvTranspose2d(_SparseConvTranspose):
    """`SparseConvTranspose3d` on two axes."""

    ndim = 2


class SubMConv4d(_SubMConv):
    """`SubMConv3d` on four axes."""

    ndim = 4


class SparseConv4d(_SparseConv):
    """`SparseConv3d` on four axes."""

    ndim = 4


class SparseInverseConv4d(_SparseInverseConv):
    """`SparseInverseConv3d` on four axes."""

    ndim = 4


class SparseConvTranspose4d(_SparseConvTranspose):
    """`SparseConvTranspose3d` on four axes."""

    ndim = 4
