"""A deferred sparse convolution, with the steps after it that fit into its epilogue."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops._torch_internals import (
    hide_address,
    make_wrapper,
    may_have_aliases,
    never_compile_alone,
    version_counter,
)
from driveops._trees import map_leaves
from driveops.sparse._sparse_conv import WEIGHT_LAYOUTS, sparse_conv_op

# A step can only follow those of a lower rank, or of rank 0. A check, which may write NaN, fits anywhere.
_RANKS = {"batch_norm": 0, "bias": 0, "residual": 1, "relu": 2, "check": 3}


class Step(NamedTuple):
    kind: str
    operands: tuple[Any, ...]  # for a batch norm: mean, variance, weight, bias and eps
    replay: Callable[[Tensor], Tensor]  # the step by itself


class Deferred(Tensor):
    """A result without memory. When its chain runs, the object turns into a plain tensor."""

    chain: "Chain"
    value: Tensor | None = None  # until then, if that has to wait

    @classmethod
    @never_compile_alone
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """For readers that no function mode sees, such as TorchScript."""
        args, kwargs = map_leaves(Deferred, computed, (args, kwargs or {}))
        return func(*args, **kwargs)


def computed(tensor: Any) -> Any:
    if type(tensor) is Deferred:
        tensor.chain.run()
    if type(tensor) is not Deferred:
        return tensor
    if tensor.value is None:
        raise RuntimeError("fuse: this is the result of a sparse convolution that has failed")
    return tensor.value


def snapshot(tensor: Any) -> Any:
    """The tensor if a write into it would be noticed, or else a copy."""
    if tensor is not None and (tensor.is_inference() or may_have_aliases(tensor)):
        return tensor.clone()
    return tensor


class Chain:
    """`arguments` are those of `sparse_conv_op` before its epilogue."""

    is_pending, is_running = True, False
    folded: tuple[str, ...] | None = None  # the kinds of the steps, once it has run

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        features, rules, weight = arguments[:3]
        self.shape = rules.shape[1], weight.shape[-1 if arguments[-1] == WEIGHT_LAYOUTS["KCO"] else 0]
        self.dtype, self.device = features.dtype, features.device
        # Of the convolution and of each step. None where the next step was in place.
        self.results: list[weakref.ref[Deferred] | None] = []
        self._arguments, self._versions = arguments, _versions(arguments)
        self._steps: list[Step] = []
        self._rank = 0
        self._storages: set[Any] = set()  # of all that it reads, once somebody has asked

    def new_result(self) -> Deferred:
        result: Deferred = make_wrapper(Deferred, self.shape, dtype=self.dtype, device=self.device)
        hide_address(result)
        result.chain = self
        self.results.append(weakref.ref(result))
        return result

    def takes(self, kind: str, input: Deferred) -> bool:
        last = self.results[-1] if self.is_pending else None
        return last is not None and last() is input and (self._rank == 0 or self._rank < _RANKS[kind])

    def add(self, step: Step, input: Deferred, in_place: bool) -> Deferred:
        self._steps.append(step)
        self._versions += _versions(step.operands)
        self._storages.clear()
        if step.kind != "check":
            self._rank = _RANKS[step.kind]
        if not in_place:
            return self.new_result()
        self.results.insert(-1, None)
        return input

    def reads(self, tensor: Tensor) -> bool:
        if not self._storages:
            operands = *self._arguments, *[each for step in self._steps for each in step.operands]
            self._storages = {each.untyped_storage() for each in operands if isinstance(each, Tensor)}
        return tensor.untyped_storage() in self._storages

    def run(self) -> None:
        if self.is_pending and not self.is_running:
            self.is_running = True
            try:
                # An inference tensor has no version counter, so the next layer would have to copy it.
                with torch.inference_mode(False), torch.no_grad():
                    self._compute()
                    self.swap_results()
            finally:
                self.is_pending = self.is_running = False
                self._arguments, self._steps, self._versions, self._storages = (), [], [], set()

    def swap_results(self) -> None:
        """Turns them into plain tensors, except those that C++ holds, as in an `autograd.Function`."""
        results = [None if each is None else each() for each in self.results]
        self.results.clear()  # a tensor with weak references cannot be swapped
        for result in results:
            if result is not None and result.value is not None:
                try:
                    torch.utils.swap_tensors(result, plain := result.value.detach())
                    vars(result).update(vars(plain))  # the caller's own attributes
                    del vars(result)["chain"], vars(result)["value"]
                except RuntimeError:
                    self.results.append(weakref.ref(result))

    def _compute(self) -> None:
        """Folds the steps up to the first result that anything still refers to, and replays the others."""
        results = [None if each is None else each() for each in self.results]
        needed = [index for index, result in enumerate(results) if result is not None]
        if not needed:
            return
        if any(version_counter(tensor) != version for tensor, version in self._versions):
            raise RuntimeError(
                "fuse: TorchScript or compiled code wrote into the input of a sparse convolution before "
                "its result was read. Write into a copy, or run this model unfused"
            )
        value = self._convolve(self._steps[: needed[0]])
        for index in range(needed[0], needed[-1] + 1):
            value = value if index == needed[0] else self._steps[index - 1].replay(value)
            if (result := results[index]) is not None:
                result.value = value

    def _convolve(self, steps: list[Step]) -> Tensor:
        """Scale and bias have float32 or more, and the weight stays as it is, so half loses nothing."""
        features, rules, weight, bias, *options = self._arguments
        scale = residual = None
        for kind, operands, _ in steps:
            if kind == "residual":
                (residual,) = operands
            elif kind == "bias":
                bias = operands[0] if bias is None else self._widened(bias) + operands[0]
            elif kind == "batch_norm":
                mean, variance, gain, shift, eps = operands
                factor = self._widened(variance).add(eps).rsqrt_()
                factor = factor if gain is None else factor.mul_(gain)
                mean = mean if bias is None else mean - self._widened(bias)
                bias = -mean * factor if shift is None else torch.addcmul(shift, mean, factor, value=-1)
                scale = factor if scale is None else scale * factor
        self.folded = tuple([step.kind for step in steps if step.kind != "check"])
        epilogue = scale, residual, "relu" in self.folded
        output: Tensor = sparse_conv_op(features, rules, weight, bias, *options, *epilogue)
        for step in steps:
            if step.kind == "check":
                step.replay(output)
        return output

    def _widened(self, vector: Tensor) -> Tensor:
        real = torch.float64 if self.dtype == torch.float64 else torch.float32
        return vector if vector.dtype == real else vector.to(real)


def _versions(operands: tuple[Any, ...]) -> list[tuple[Tensor, int | None]]:
    tensors = [each for each in operands if isinstance(each, Tensor) and not each.is_inference()]
    return [(each, version_counter(each)) for each in tensors]
