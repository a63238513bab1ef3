"""Lazy evaluation of sparse convolutions, which finds their epilogues while a model's own `forward` runs.

A trace would freeze a block's branches and drop its side effects. A function mode sees the calls that are
really made, also those that might write into what a deferred convolution has yet to read.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from driveops._torch_internals import (
    any_requires_grad,
    are_functorch_transforms_active,
    forward_mode_level,
    never_compile_alone,
)
from driveops._trees import map_leaves
from driveops.sparse._fuse_chains import Chain, Deferred, Step, computed, snapshot
from driveops.sparse._indices_cache import poison_unless_equal

_SPARSE_CONV, _POISON = (
    getattr(torch.ops.driveops, name).default for name in ("sparse_conv", "_spoil_unless_equal")
)
# These write nothing, and need no values of a Deferred, which is contiguous.
_QUERIES = {
    Tensor.dim,
    Tensor.size,
    Tensor.numel,
    Tensor.is_floating_point,
    Tensor.contiguous,
    Tensor.__len__,
}
_QUERIES |= {
    getattr(Tensor, name).__get__
    for name in ("shape", "ndim", "dtype", "device", "is_cpu", "is_cuda", "is_meta", "requires_grad")
}
# Whether each works in place.
_RELUS = dict.fromkeys((F.relu, torch.relu, Tensor.relu), False) | {torch.relu_: True, Tensor.relu_: True}
_SUMS = dict.fromkeys((torch.add, Tensor.add, Tensor.__add__, Tensor.__radd__), False)
_SUMS |= {Tensor.add_: True, Tensor.__iadd__: True}
_RELU = Step("relu", (), torch.relu)
_PLAIN = {Tensor, nn.Parameter, type(None)}


class Folding(TorchFunctionMode):
    """For one call of a module. `chains` has each convolution, with the `layer` that was running then."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.chains: list[tuple[nn.Module, Chain]] = []
        self._open: list[Chain] = []  # which may still have a Deferred
        self._began_with_grad = torch.is_grad_enabled()  # an autograd.Function, as mmcv's, turns it off
        self._device: torch.device | None = None  # of every chain

    @never_compile_alone  # torch 2.10 would take one attribute's graph for another's
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or func in _QUERIES:
            return func(*args, **kwargs)
        self._open = [chain for chain in self._open if chain.results or chain.is_running]
        for chain in self._open:
            if chain.is_running:  # for a reader that this mode did not see
                return func(*args, **kwargs)
        self._follow_stream()
        result = None
        if func is _SPARSE_CONV and not kwargs:
            result = self._defer(args)
        elif func in _RELUS and args:
            result = _extend(args[0], _RELU, _RELUS[func] or kwargs.get("inplace", False))
        elif func is F.batch_norm and len(args) == 3 and not kwargs["training"]:
            result = self._fold_batch_norm(args[0], args[1], args[2], kwargs)
        elif func in _SUMS and len(args) == 2 and not kwargs:
            result = self._fold_sum(args[0], args[1], _SUMS[func])
            if result is None and not _SUMS[func]:
                result = self._fold_sum(args[1], args[0], False)
        elif func is _POISON and not kwargs and len(args[2]) == 1:
            check = Step("check", args[:2], partial(_poisoned, *args[:2]))
            if _extend(args[2][0], check, True) is not None:
                return None
        if result is not None:
            return result
        if self._open and self._run_readers((*args, *kwargs.values())):
            args, kwargs = map_leaves(Deferred, computed, (args, kwargs))
        return func(*args, **kwargs)

    def finish(self) -> None:
        self._follow_stream()
        for chain in self._open:
            chain.run()
            chain.swap_results()

    def _follow_stream(self) -> None:
        """The model's own waits came too early for what was deferred, so a new stream waits for the last."""
        if (
            self._device is not None
            and (stream := self._backend.current_stream(self._device)) != self._stream
        ):
            with self._backend.stream(self._stream):
                for chain in self._open:
                    chain.run()
            stream.wait_stream(self._stream)
            self._stream: Any = stream

    def _run_readers(self, arguments: Iterable[Any]) -> bool:
        """Any call may write into its arguments or hand out their memory. True if a Deferred is left."""
        is_left = False
        for argument in arguments:
            if isinstance(argument, list | tuple):
                is_left |= self._run_readers(argument)
            elif isinstance(argument, Tensor):
                tensor = computed(argument)
                is_left |= tensor is not argument
                for chain in self._open:
                    if chain.is_pending and (not _are_plain(tensor) or chain.reads(tensor)):
                        chain.run()
        return is_left

    def _can_wait(self, *tensors: Any) -> bool:
        wants_grad = self._began_with_grad or torch.is_grad_enabled()
        return _are_plain(*tensors) and not (wants_grad and any_requires_grad(*tensors))

    def _defer(self, args: tuple[Any, ...]) -> Tensor | None:
        if len(args) != 11 or args[8] is not None or args[9] is not None or args[10]:
            return None
        features, rules, weight, bias = tensors = [*map(computed, args[:4])]
        if features is None or rules is None or weight is None or not self._can_wait(*tensors):
            return None
        if rules.ndim != 2 or weight.ndim < 3:  # the operator will say so
            return None
        if self._device is None and (features.is_cpu or features.is_cuda):
            self._device, self._backend = features.device, torch.get_device_module(features.device)
            self._stream = self._backend.current_stream(self._device)
        if features.device != self._device:
            return None
        chain = Chain((snapshot(features), rules, snapshot(weight), snapshot(bias), *args[4:8]))
        self.chains.append((self.layer, chain))
        self._open.append(chain)
        return chain.new_result()

    def _fold_batch_norm(
        self, input: Any, mean: Any, variance: Any, options: dict[str, Any]
    ) -> Tensor | None:
        vectors = mean, variance, options["weight"], options["bias"]
        if type(input) is not Deferred or mean is None or variance is None or not self._can_wait(*vectors):
            return None
        layout = input.chain.shape[1:], input.chain.device
        if any(each is not None and (each.shape, each.device) != layout for each in vectors):
            return None
        operands = *map(snapshot, vectors), options["eps"]
        return _extend(input, Step("batch_norm", operands, partial(_normalized, *operands)), False)

    def _fold_sum(self, input: Any, other: Any, in_place: bool) -> Tensor | None:
        if not (
            type(input) is Deferred and isinstance(other, Tensor) and input.chain.takes("residual", input)
        ):
            return None
        chain, addend = input.chain, computed(other)  # which may run this very chain
        if (addend.dtype, addend.device) != (chain.dtype, chain.device) or not self._can_wait(addend):
            return None
        kind = {chain.shape: "residual", chain.shape[1:]: "bias"}.get(addend.shape)
        if kind is None:
            return None
        addend = snapshot(addend)
        return _extend(input, Step(kind, (addend,), addend.add), in_place)


def _extend(input: Any, step: Step, in_place: bool) -> Tensor | None:
    fits = type(input) is Deferred and input.chain.takes(step.kind, input)
    return input.chain.add(step, input, in_place) if fits else None


def _normalized(mean: Tensor, variance: Tensor, gain: Any, shift: Any, eps: float, rows: Tensor) -> Tensor:
    return F.batch_norm(rows, mean, variance, gain, shift, eps=eps)


def _poisoned(indices: Tensor, coords: Tensor, rows: Tensor) -> Tensor:
    poison_unless_equal(indices, coords, [rows])
    return rows


def _are_plain(*tensors: Any) -> bool:
    if are_functorch_transforms_active() or forward_mode_level() >= 0:
        return False
    return all(type(each) in _PLAIN and (each is None or each.layout is torch.strided) for each in tensors)
