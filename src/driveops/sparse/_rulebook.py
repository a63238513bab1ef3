from collections.abc import Sequence
from typing import NoReturn

from torch import Tensor

from driveops import _tensor_versions as versions
from driveops._gradients import Gradients
from driveops._torch_internals import allows_tf32
from driveops.sparse._rules import group_rules
from driveops.sparse._sparse_conv import WEIGHT_LAYOUTS, sparse_conv_gradients, sparse_conv_op


class Rulebook:
    """A table of rules that several convolutions share, with what makes them faster.

    Use it in place of `sparse_conv` in a layer of your own. It reads a layer's weight without a reshape.

    Args:
        table: `[K, M]`, from `submanifold_rules`, `strided_rules` or `inverse_rules`.
        mirrored: promises that `table.flip(0)` is the inverse table, which the backward pass then need not
            build. That holds for a submanifold whose kernel has odd sides. It is not checked, and a false
            promise gives a wrong gradient.

    Example:
        >>> import torch, driveops
        >>> table = driveops.submanifold_rules(torch.tensor([[0, 1], [0, 2]]), [4], 1, kernel_size=3)
        >>> weight = torch.tensor([1.0, 10, 100]).view(3, 1, 1)
        >>> rulebook = Rulebook(table, mirrored=True).group()
        >>> rulebook.conv(torch.tensor([[1.0], [2]]), weight, weight_layout="KCO").tolist()
        [[210.0], [21.0]]
    """

    def __init__(self, table: Tensor, mirrored: bool = False) -> None:
        self.table, self.mirrored = table, mirrored
        self._grouped: Tensor | None = None
        self._needs_grouping = versions.on_gpu(table) and table.shape[0] > 1

    def group(self) -> "Rulebook":
        """On CUDA, sorts the outputs by their mask of kernel offsets, once. Returns this rulebook.

        A warp of the implicit GEMM then skips the offsets that none of its outputs has. Results do not
        change.
        """
        if self._needs_grouping:
            self._grouped, self._needs_grouping = group_rules(self.table), False
        return self

    def conv(
        self, features: Tensor, weight: Tensor, bias: Tensor | None = None, weight_layout: str = "OKC"
    ) -> Tensor:
        """`sparse_conv` on this table: `[M, O]` from `features` `[N, C]`. Differentiable once.

        Args:
            weight: contiguous, in the order of `weight_layout`.
            weight_layout: `"OKC"` for `[O, *kernel_size, C]`, or `"KCO"` for `[*kernel_size, C, O]`.
        """
        layout = WEIGHT_LAYOUTS.get(weight_layout) or _refuse_layout("conv", weight_layout)
        options = self.mirrored, self._grouped, allows_tf32(), layout, None, None, False
        output: Tensor = sparse_conv_op(features, self.table, weight, bias, *options)
        return output

    def conv_backward(
        self,
        grad_output: Tensor,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        weight_layout: str = "OKC",
        *,
        output_mask: Sequence[bool] = (True, True, True),
    ) -> Gradients:
        """The gradients of `conv`, as `driveops.grad.sparse_conv_backward` gives them."""
        layout = WEIGHT_LAYOUTS.get(weight_layout) or _refuse_layout("conv_backward", weight_layout)
        inputs = features, self.table, weight, bias
        return sparse_conv_gradients(grad_output, inputs, output_mask, self.mirrored, self._grouped, layout)

    def _tables(self) -> list[Tensor]:
        """Every copy of the rules. The grouped one ends with a row of column numbers."""
        return [self.table] if self._grouped is None else [self.table, self._grouped[:-1]]


def _refuse_layout(method: str, weight_layout: str) -> NoReturn:
    raise ValueError(
        f"Rulebook.{method}: weight_layout must be one of {tuple(WEIGHT_LAYOUTS)}, got {weight_layout!r}"
    )
