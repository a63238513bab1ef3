"""The wrappers of a compiled extension allocate each result, and it writes into that."""

from torch import Tensor

from driveops.compat._common.arguments import require_shape


def fill(operator: str, **buffers: tuple[Tensor, Tensor]) -> None:
    """Overwrites each named buffer with the values beside it. Nothing broadcasts.

    Gradients pass, because `torch.export` keeps a wrapper's forward pass and drops its backward pass.
    """
    for argument, (buffer, values) in buffers.items():
        require_shape(operator, argument, buffer, *values.shape)
        buffer.copy_(values)
