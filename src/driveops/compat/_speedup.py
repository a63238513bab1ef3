"""Replaces a library's slow function, while the code that this skips is a version that the tests compared.

An adapter gets the `Original`, and then that function's arguments. It may raise `Declined` before its first
side effect, and the original then runs. `compared/ADAPTER.txt`, beside it, lists the fingerprints.

A graph keeps the library's operators, so adapters step aside while torch traces. Those `for_export` do the
opposite: they replace code that branches on its data, and run only in an export.
"""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from driveops.compat._fingerprints import Fingerprint, fingerprints
from driveops.compat._gpus import gpu_obstacle
from driveops.compat._record import Patch
from driveops.compat._tracing import is_exporting, is_traced

_MAX_REASONS = 4  # in the report


class Declined(Exception):  # noqa: N818
    """A call that an adapter leaves to the library. The message is a clause, to follow "since"."""


class Original:
    """The function that a speed-up replaces."""

    def __init__(self, function: Callable[..., Any], compared: set[Fingerprint]) -> None:
        self.function, self.compared = function, compared

    @property
    def names(self) -> dict[str, Any]:
        """The globals of the module that defines it, from which a fork's trigger may only import it."""
        names: dict[str, Any] = inspect.unwrap(self.function).__globals__
        return names

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def require_compared(self, *functions: Any) -> None:
        """Declines unless these functions, methods or properties, and those that they name, were compared."""
        if others := set(fingerprints(functions).values()) - self.compared:
            raise Declined(f"the source of `{min(others).name}` is not a version that the tests compared")

    def require_kernels(self, *tensors: torch.Tensor) -> None:
        """Declines unless the operators run on these tensors' devices."""
        for tensor in tensors:
            if not tensor.is_cpu and (not tensor.is_cuda or gpu_obstacle()):
                raise Declined(f"the kernels do not run on {tensor.device}")


class Speedup:
    """A patch with `replaces`, in one module. Making it applies it."""

    def __init__(self, patch: Patch, module: ModuleType) -> None:
        self.patch = patch
        self.obstacle = ""  # why the function was left as it is
        self.reasons: list[str] = []  # why calls were declined
        self._adapter = pkgutil.resolve_name(patch.function)
        owner_name, name = patch.replaces.split(".")
        owner = getattr(module, owner_name, None)
        member = vars(owner).get(name) if owner else None
        function = member.__func__ if isinstance(member, staticmethod) else member
        self.original = Original(function, _compared(self._adapter.__module__))  # type: ignore[arg-type]
        if function is None:
            self.obstacle = "this version does not define it"
            return
        try:
            self.original.require_compared(function)
        except Declined as reason:
            self.obstacle = str(reason)
            if not patch.for_export:  # or else each export is declined, and can say why
                return

        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if is_exporting() if patch.for_export else not is_traced():
                return self.run(arguments, keywords)
            return function(*arguments, **keywords)

        setattr(owner, name, staticmethod(call) if isinstance(member, staticmethod) else call)

    def run(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        try:
            self.original.require_compared(self.original.function)  # its helpers may have been swapped since
            return self._adapter(self.original, *arguments, **keywords)
        except Declined as reason:
            if str(reason) not in self.reasons and len(self.reasons) < _MAX_REASONS:
                self.reasons.append(str(reason))
            if self.patch.for_export:
                return self._export_original(reason, arguments, keywords)
        return self.original(*arguments, **keywords)

    def _export_original(self, reason: Declined, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """A fork may have made it exportable. If not, torch's error alone would not say what to change."""
        try:
            return self.original(*arguments, **keywords)
        except Exception as error:
            raise RuntimeError(
                f"`{self.patch.replaces}` failed to export. driveops did not replace it, since {reason}"
            ) from error

    @property
    def status(self) -> str:
        if self.obstacle:
            return f"Leaves `{self.patch.replaces}` as it is, since {self.obstacle}."
        declined = [f"Left calls of it to the library, since {reason}." for reason in self.reasons]
        return " ".join([self.patch.description, *declined])


def table_of(adapter: str) -> Path:
    """The file of fingerprints for the adapters in this module."""
    source = Path(inspect.getfile(sys.modules[adapter]))
    return source.with_name("compared") / f"{source.stem}.txt"


@cache
def _compared(adapter: str) -> set[Fingerprint]:
    lines = (line.partition("#")[0].split() for line in table_of(adapter).read_text("utf-8").splitlines())
    return {Fingerprint(*words) for words in lines if words}
