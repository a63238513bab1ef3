"""`dvr` is compiled by a call and never imported, so no import hook sees it."""

import hashlib
import importlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from driveops.compat._common.replacing import wrap
from driveops.compat._gpus import gpu_obstacle
from driveops.compat._notices import say_once

# Of the kernels that SparseOcc and FlashOCC share.
KNOWN_DIGESTS = {"a1228ffe125f262bb8e6f17f0f4007c6cd10c4be07d71646861b5623b16d18a4"}


def supply_dvr(cpp_extension: ModuleType) -> None:
    wrap(cpp_extension, load=_load)


def digest(source: str) -> str:
    """Without comments and spacing, or the respelling of `type()` that a recent torch needs."""
    code = re.sub(r"(?s)//[^\n]*|/\*.*?\*/|\s+", "", source).replace(".scalar_type()", ".type()")
    return hashlib.sha256(code.encode()).hexdigest()


def _load(load: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    if (arguments[0] if arguments else keywords.get("name")) == "dvr":
        request = inspect.signature(load).bind(*arguments, **keywords).arguments
        obstacle = _obstacle(request)
        if not obstacle:
            return importlib.import_module("driveops.compat._dvr.module")
        say_once(f"dvr: Left to be compiled, as {obstacle}.")
    return load(*arguments, **keywords)


def _obstacle(request: dict[str, Any]) -> str:
    if not request.get("is_python_module", True) or request.get("is_standalone"):
        return "it is not asked for as a Python module"
    sources = request["sources"]
    paths = map(Path, [sources] if isinstance(sources, str) else sources)
    try:
        kernels = "".join(path.read_text("utf-8", "replace") for path in paths if path.suffix == ".cu")
    except OSError as error:
        return f"its source cannot be read: {error}"
    if digest(kernels) not in KNOWN_DIGESTS:
        return "its source is not SparseOcc's"
    obstacle = gpu_obstacle()
    return f"driveops' kernels cannot run here: {obstacle}" if obstacle else ""
