"""A deferred sparse convolution, with the steps after it that fit into its epilogue."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops._torch_internals import make_wrapper, version_counter
from driveops._trees import map_leaves
from driveops.sparse._sparse_conv import WEIGHT_LAYOUTS, sparse_conv_op

# What a Deferred can answer before it has values.
QUERIES = {Tensor.dim, Tensor.size, Tensor.numel, Tensor.is_floating_point, Tensor.__len__} | {
    getattr(Tensor, name).__get__
    for name in ("shape", "ndim", "dtype", "device", "is_cpu", "is_cuda", "is_meta", "requires_grad")
}

# A step can only follow one of the same or a lower rank. The last two come once.
_RANKS = {"batch_norm": 0, "bias": 0, "residual": 1, "relu": 2}


class Step(NamedTuple):
    kind: str
    operands: tuple[Any, ...]  # for a batch norm: mean, variance, weight, bias and eps
    replay: Callable[[Tensor], Tensor]  # the call as the model made it


class Deferred(Tensor):
    """A result without memory. When its chain runs, the object turns into a plain tensor."""

    chain: "Chain"
    value: Tensor | None = None  # until then, if that has to wait

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in QUERIES:
            return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = map_leaves(Tensor, computed, (args, kwargs or {}))
        return func(*args, **kwargs)


def computed(tensor: Tensor) -> Tensor:
    if isinstance(tensor, Deferred):
        tensor.chain.run()
    if not isinstance(tensor, Deferred):
        return tensor
    if tensor.value is None:
        raise RuntimeError("fuse: this is the result of a sparse convolution that has failed")
    return tensor.value


class Chain:
    """`arguments` are those of `sparse_conv_op` before its epilogue. `report` gets the folded steps."""

    def __init__(self, arguments: tuple[Any, ...], report: Callable[[tuple[str, ...]], None]) -> None:
        features, rules, weight, *_, layout = self._arguments = arguments
        self.shape = rules.shape[1], weight.shape[-1 if layout == WEIGHT_LAYOUTS["KCO"] else 0]
        self.dtype, self.device = features.dtype, features.device
        self.is_pending, self.is_running = True, False
        self._report = report
        self._steps: list[Step] = []
        # Of the convolution and of each step. None where the next step was in place.
        self._results: list[weakref.ref[Deferred] | None] = []
        self._inputs: list[tuple[Tensor, int | None]] = []
        self._watch(arguments)

    def new_result(self) -> Deferred:
        result: Deferred = make_wrapper(Deferred, self.shape, dtype=self.dtype, device=self.device)
        result.chain = self
        self._results.append(weakref.ref(result))
        return result

    def takes(self, kind: str, input: Deferred) -> bool:
        last = self._results[-1] if self.is_pending else None
        rank = _RANKS[self._steps[-1].kind] if self._steps else 0
        return last is not None and last() is input and (rank == 0 or rank < _RANKS[kind])

    def add(self, step: Step, input: Deferred, in_place: bool) -> Deferred:
        self._steps.append(step)
        self._watch(step.operands)
        if not in_place:
            return self.new_result()
        self._results.insert(-1, None)
        return input

    def reads(self, tensor: Tensor) -> bool:
        storage = tensor.untyped_storage()
        return any(each.untyped_storage() is storage for each, _ in self._inputs)

    def run(self) -> None:
        if self.is_pending and not self.is_running:
            self.is_running = True
            try:
                self._compute()
                self.swap_results()
            finally:
                self.is_pending = self.is_running = False
                self._arguments, self._steps, self._inputs = (), [], []

    def swap_results(self) -> None:
        """Turns them into plain tensors, except those that C++ holds, as in an `autograd.Function`."""
        results = [each and each() for each in self._results]
        self._results.clear()  # a tensor with weak references cannot be swapped
        for result in results:
            if result is not None and result.value is not None:
                try:
                    torch.utils.swap_tensors(result, result.value.detach())  # type: ignore[no-untyped-call]
                except RuntimeError:
                    self._results.append(weakref.ref(result))

    @torch.no_grad()
    def _compute(self) -> None:
        """Folds the steps up to the first result that anything still refers to, and replays the others."""
        results = [each and each() for each in self._results]
        needed = [index for index, result in enumerate(results) if result is not None]
        if not needed:
            return
        if any(version != _version(each) for each, version in self._inputs):
            raise RuntimeError(
                "fuse: TorchScript or C++ wrote into the input of a sparse convolution before its result was "
                "read. Write into a copy, or run this model unfused"
            )
        value = self._convolve(self._steps[: needed[0]])
        for index in range(needed[0], needed[-1] + 1):
            value = value if index == needed[0] else self._steps[index - 1].replay(value)
            if (result := results[index]) is not None:
                result.value = value

    def _watch(self, operands: tuple[Any, ...]) -> None:
        self._inputs += [(each, _version(each)) for each in operands if isinstance(each, Tensor)]

    def _convolve(self, steps: list[Step]) -> Tensor:
        """Scale and bias have float32 or more, and the weight stays as it is, so half loses nothing."""
        features, rules, weight, bias, *options = self._arguments
        real, scale, residual = torch.promote_types(self.dtype, torch.float32), None, None
        for kind, operands, _ in steps:
            if kind == "residual":
                (residual,) = operands
            elif kind == "bias":
                bias = operands[0] if bias is None else bias.to(real) + operands[0]
            elif kind == "batch_norm":
                mean, variance, gain, shift, eps = operands
                factor = (variance.to(real) + eps).rsqrt()
                factor = factor if gain is None else factor * gain
                bias = (-mean if bias is None else bias.to(real) - mean) * factor
                bias = bias if shift is None else bias + shift
                scale = factor if scale is None else scale * factor
        kinds = tuple(step.kind for step in steps)
        self._report(kinds)
        output: Tensor = sparse_conv_op(
            features, rules, weight, bias, *options, scale, residual, "relu" in kinds
        )
        return output


def _version(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else version_counter(tensor)
