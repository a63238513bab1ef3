"""Lazy evaluation of sparse convolutions, which finds their epilogues while a model's own `forward` runs.

A trace would freeze a block's branches and drop its side effects. A function mode sees the calls that are
really made, also those that might write into what a deferred convolution has yet to read.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from driveops._torch_internals import are_functorch_transforms_active, forward_mode_level
from driveops._trees import leaves
from driveops.sparse._fuse_chains import QUERIES, Chain, Deferred, Step, computed

_SPARSE_CONV = torch.ops.driveops.sparse_conv.default
# Whether each works in place.
_RELUS = dict.fromkeys((F.relu, torch.relu, Tensor.relu), False) | {torch.relu_: True, Tensor.relu_: True}
_SUMS = dict.fromkeys((torch.add, Tensor.add, Tensor.__add__, Tensor.__radd__), False)
_SUMS |= {Tensor.add_: True, Tensor.__iadd__: True}


class Folding(TorchFunctionMode):
    """For one call of `owner`. `report(layer, steps)` gets what each convolution has folded."""

    def __init__(self, owner: nn.Module, report: Callable[[nn.Module, tuple[str, ...]], None]) -> None:
        super().__init__()
        self.owner = self.layer = owner
        self._report = report
        self._chains: list[Chain] = []
        self._pending: list[Chain] = []
        self._began_with_grad = torch.is_grad_enabled()  # an autograd.Function, as mmcv's, turns it off

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in QUERIES or not (self._pending or func is _SPARSE_CONV):
            return func(*args, **kwargs)
        if any(chain.is_running for chain in self._pending):  # for a reader that this mode did not see
            return func(*args, **kwargs)
        result = self._defer(args) if func is _SPARSE_CONV and not kwargs else self._fold(func, args, kwargs)
        if result is not None:
            return result
        for tensor in leaves((args, kwargs)):
            if isinstance(tensor, Tensor):
                self._run_readers(computed(tensor))
        return func(*args, **kwargs)

    def finish(self) -> None:
        for chain in self._chains:
            chain.run()
            chain.swap_results()

    def _run_readers(self, tensor: Tensor) -> None:
        """Any call may write into its arguments, or hand out their memory."""
        for chain in self._pending:
            if not _is_plain(tensor) or chain.reads(tensor):
                chain.run()
        self._pending = [chain for chain in self._pending if chain.is_pending]

    def _can_wait(self, operands: tuple[Any, ...]) -> bool:
        wants_grad = self._began_with_grad or torch.is_grad_enabled()
        tensors = [each for each in operands if isinstance(each, Tensor)]
        return all(_is_plain(each) and not (wants_grad and each.requires_grad) for each in tensors)

    def _defer(self, args: tuple[Any, ...]) -> Tensor | None:
        arguments = tuple(computed(each) if isinstance(each, Tensor) else each for each in args)
        # Malformed arguments get the operator's error.
        is_bare = len(args) == 11 and args[8] is None and args[9] is None and not args[10]
        if not (is_bare and self._can_wait(arguments) and all(map(torch.is_tensor, arguments[:3]))):
            return None
        if arguments[1].ndim != 2 or arguments[2].ndim < 3:
            return None
        layer, report = self.layer, self._report
        chain = Chain(arguments[:8], lambda steps: report(layer, steps))
        self._chains.append(chain)
        self._pending = [*(each for each in self._pending if each.is_pending), chain]
        return chain.new_result()

    def _fold(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
        for input, step, in_place in _steps_of(func, args, kwargs):
            if input.chain.takes(step.kind, input) and self._can_wait(step.operands):
                return input.chain.add(step, input, in_place)
        return None


def _is_plain(tensor: Tensor) -> bool:
    is_transformed = are_functorch_transforms_active() or forward_mode_level() >= 0
    return type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided and not is_transformed


def _steps_of(
    func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[tuple[Deferred, Step, bool]]:
    """The ways to read a call as a step: on which input, and whether in place. No step may hold its input."""
    if func in _RELUS and args and isinstance(args[0], Deferred):
        yield args[0], Step("relu", (), torch.relu), _RELUS[func] or kwargs.get("inplace", False)
    elif func is F.batch_norm and len(args) == 3 and isinstance(args[0], Deferred) and not kwargs["training"]:
        input, mean, variance = args
        vectors = mean, variance, kwargs["weight"], kwargs["bias"]
        are_usable = all(each is None or _fits(each, input, input.chain.shape[1:]) for each in vectors)
        if are_usable and mean is not None and variance is not None:
            replay = lambda rows: func(rows, mean, variance, **kwargs)  # noqa: E731
            yield input, Step("batch_norm", (*vectors, kwargs["eps"]), replay), False
    elif func in _SUMS and len(args) == 2 and not kwargs:
        for input, other in [args] if _SUMS[func] else [args, args[::-1]]:
            if (
                isinstance(input, Deferred)
                and isinstance(other, Tensor)
                and input.chain.takes("residual", input)
            ):
                addend = computed(other)  # which may be of the same chain
                if isinstance(input, Deferred) and addend.dtype == input.chain.dtype:
                    for kind, shape in ("residual", input.chain.shape), ("bias", input.chain.shape[1:]):
                        if _fits(addend, input, shape):
                            yield input, Step(kind, (addend,), addend.add), _SUMS[func]


def _fits(tensor: Tensor, input: Deferred, shape: tuple[int, ...]) -> bool:
    return tensor.shape == shape and tensor.device == input.chain.device and tensor.is_floating_point()
