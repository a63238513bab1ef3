"""An operator as a module, for what records graphs."""

import torch

from driveops_testing.arguments import tensor_names


class Model(torch.nn.Module):
    """Takes an operator's tensors by position, and holds its other arguments."""

    def __init__(self, op, arguments):
        super().__init__()
        self.op, self.names = op, tensor_names(arguments)
        self.settings = {name: value for name, value in arguments.items() if name not in self.names}

    def forward(self, *tensors):
        return self.op(**dict(zip(self.names, tensors, strict=True)), **self.settings)

    def tensors(self, arguments):
        return tuple(arguments[name] for name in self.names)


def resized(op, extra):
    """Arguments with each tensor size changed, and the other arguments as they were."""
    usual = op.arguments()
    sizes = {}
    for axis, size in op.sizes.items():
        changed = op.arguments(**{axis: size + extra})
        if all(changed[name] == usual[name] for name in usual.keys() - tensor_names(usual)):
            sizes[axis] = size + extra
    return op.arguments(**sizes) | op.options[-1]
