from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from driveops._other_devices import has_float64

Device = torch.device | str | int | None


class ModuleWithConstants(nn.Module):
    """Holds geometry from the constructor's arguments in float64 buffers, outside the state dict.

    They follow the module's device. `.half()` would round an ordinary buffer and `to_empty` would lose it, so
    these are made anew from the numbers. On a device that may lack float64 they are float32.
    """

    def __init__(self) -> None:
        super().__init__()
        self._constants: dict[str, Sequence[Any]] = {}
        self.register_load_state_dict_post_hook(_follow_assigned_parameters)  # type: ignore[no-untyped-call]

    def register_constant(self, name: str, values: Sequence[Any], device: Device) -> None:
        self._constants[name] = values
        dtype = torch.float64 if has_float64(torch.empty(0, device=device).device) else torch.float32
        self.register_buffer(name, torch.tensor(values, dtype=dtype, device=device), persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        before = {name: self.get_buffer(name) for name in self._constants}
        for name, constant in before.items():
            if not has_float64(fn(constant.new_empty(0, dtype=torch.float32)).device):
                self.register_buffer(name, constant.float(), persistent=False)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for name, constant in before.items():
            if (converted := self.get_buffer(name)) is not constant:
                self.register_constant(name, self._constants[name], converted.device)
        return self


def _follow_assigned_parameters(module: ModuleWithConstants, incompatible_keys: Any) -> None:
    """`load_state_dict(assign=True)` moves a module off the meta device without converting it."""
    parameter = next(module.parameters(), None)
    for name, values in module._constants.items():
        if parameter is not None and module.get_buffer(name).is_meta:
            module.register_constant(name, values, parameter.device)
