from torch import Tensor


def linked(zeros: Tensor, *inputs: Tensor) -> Tensor:
    """A result's first value. If nothing is added to it, `inputs` still get a gradient, of 0."""
    return zeros + sum(tensor[:0].sum() for tensor in inputs)
