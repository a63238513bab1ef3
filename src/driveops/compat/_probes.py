"""Tells a look for Ascend's packages from a program's need of them, by the code that asks.

Libraries look in every program. They must find what they would without driveops, since the "npu" device
slows each call into torch. This imports nothing of driveops or torch: `sitecustomize` asks it first.
"""

import ast
import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from types import FrameType

PACKAGES = "mx_driving", "torch_npu"

_MACHINERY = "driveops", "importlib", "_frozen_importlib", "_frozen_importlib_external", "sitecustomize"
# These look in every program, and are often installed from a clone.
_PROBING_MODULES = "mmcv.utils.device_type", "mmengine.device.utils"
_CONFIGURED_IMPORTS = "mmcv.utils.misc", "mmengine.utils.misc"
_USES_THE_DEVICE = re.compile(r"\bnpu\b|\bhccl\b|transfer_to_npu|torch_npu\.npu_|\bpatcher\b|default_patcher")
_ASKS_FOR_THE_DEVICE = re.compile(r"npu\.is_available|npu_available")
_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_ALL_ERRORS = _IMPORT_ERRORS | {"Exception", "BaseException"}


def is_probe(package: str) -> bool:
    """Whether the import or `find_spec` under way is by code that also does without the package."""
    stack = list(_stack())
    callers = [frame for frame in stack if _package(frame) not in _MACHINERY]
    if callers and _module(callers[0]) in _PROBING_MODULES:
        return True
    for depth, frame in enumerate(callers):  # past helpers, to the file that names the package
        source = _source(frame)
        if any(name in source for name in PACKAGES):
            inner = stack[: stack.index(frame)]
            is_optional = _is_question(inner) or any(
                _survives(each, _ALL_ERRORS) for each in callers[: depth + 1]
            )
            if not _is_library(frame):
                # A program gets mx_driving's operators in any case, and with them the device if it needs it.
                if any(each.f_code.co_name == "import_torch_npu" for each in inner):
                    is_optional = is_optional or "find_spec" in source
                return is_optional and package == "torch_npu" and not _needs_the_device(frame, source)
            own = next(groupby(callers[depth:], _package))[1]  # a library may also try a module of its own
            return is_optional or any(_survives(each, _IMPORT_ERRORS) for each in own)
        if frame.f_code.co_name == "<module>":
            break
    # The name came from data: a library's table of devices, or a configuration's `custom_imports`.
    if not callers or not _is_library(callers[0]) or _module(callers[0]) in _CONFIGURED_IMPORTS:
        return False
    return _is_question(stack[: stack.index(callers[0])]) or _survives(callers[0], _IMPORT_ERRORS)


def _is_question(frames: list[FrameType]) -> bool:
    return any(_module(frame) in ("importlib.util", "pkgutil") for frame in frames)


def _stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is not globals():
            yield frame


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _package(frame: FrameType) -> str:
    return _module(frame).partition(".")[0]


def _is_script(frame: FrameType) -> bool:
    return _module(frame) in ("__main__", "__mp_main__")


def _is_library(frame: FrameType) -> bool:
    folders = Path(frame.f_code.co_filename).parts
    return not _is_script(frame) and ("site-packages" in folders or "dist-packages" in folders)


def _needs_the_device(frame: FrameType, source: str) -> bool:
    """Of a program's own file. A module that asks whether there is an NPU has a way without one."""
    return bool(_USES_THE_DEVICE.search(source)) and (
        _is_script(frame) or not _ASKS_FOR_THE_DEVICE.search(source)
    )


def _source(frame: FrameType) -> str:
    if frame.f_code.co_filename == "<string>" and _is_script(frame) and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return "".join(linecache.getlines(frame.f_code.co_filename))


def _survives(frame: FrameType, errors: set[str]) -> bool:
    """Whether its current line is in a `try` or `suppress` that ends one of these errors."""
    return any(frame.f_lineno in lines and errors & caught for lines, caught in _guards(_source(frame)))


@lru_cache(maxsize=32)  # a probe may be in a function that runs at each step
def _guards(source: str) -> list[tuple[range, set[str]]]:
    """The lines of each `try` and `suppress`, and the errors that it may end."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a notebook's cell, or a file that has changed
        return []
    guards = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Try):
            caught = [
                ast.unparse(handler.type) if handler.type else "BaseException"
                for handler in node.handlers
                if not any(isinstance(each, ast.Raise) for each in handler.body)
            ]
        elif isinstance(node, ast.With):
            caught = [text for text in map(ast.unparse, node.items) if "suppress(" in text]
        else:
            continue
        lines = range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
        guards.append((lines, set(re.findall(r"\w+", " ".join(caught)))))
    return guards
