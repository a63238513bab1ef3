"""`mx_driving`, with its argument orders, names and defaults. `record` says where each name appears.

The classes offer `apply` but are no `autograd.Function`s: the native operators bring their own gradients,
and a Function around them would hide those from `torch.func` and from second derivatives.
"""
