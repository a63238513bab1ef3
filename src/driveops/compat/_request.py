"""Who asks for a stand-in package, and whether that code could do without it, read from the call stack.

A package's condition uses this to tell a need from a probe: a `try` or `find_spec` for an optional package.
This imports only the standard library, since `sitecustomize` loads it before torch and driveops.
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
from typing import NamedTuple

_MACHINERY = "driveops", "importlib", "_frozen_importlib", "_frozen_importlib_external", "sitecustomize"
_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_ALL_ERRORS = _IMPORT_ERRORS | {"Exception", "BaseException"}
_COMMAND_FLAG = re.compile(r"-[^-cmWX]*c(.*)", re.DOTALL)  # -c, after other flags or with its code attached


class Origin(NamedTuple):
    """The file that a request comes from."""

    source: str = ""  # empty if no file names the package: the name came from data, such as a configuration
    is_library: bool = False  # installed, as opposed to the program's own
    is_script: bool = False
    is_optional: bool = False  # it only asks, or it survives an `ImportError`
    through: tuple[str, ...] = ()  # the functions between it and the request


class Request:
    """The import or `find_spec` that is under way. `is_installed` says whether there is a real `package`."""

    def __init__(self, package: str, is_installed: bool) -> None:
        self.package, self.is_installed = package, is_installed
        self._stack = list(_stack())
        self._callers = [frame for frame in self._stack if _package(frame) not in _MACHINERY]
        self.caller = _module(self._callers[0]) if self._callers else ""  # the module that makes it

    def origin(self, *names: str) -> Origin:
        """Looks past helper functions, for the nearest file that has one of these names in it."""
        for depth, frame in enumerate(self._callers):
            source = _source(frame)
            if any(name in source for name in names):
                is_guarded = any(_survives(each, _ALL_ERRORS) for each in self._callers[: depth + 1])
                if _is_library(frame):  # which may also try a module of its own
                    own = next(groupby(self._callers[depth:], _package))[1]
                    is_guarded = is_guarded or any(_survives(each, _IMPORT_ERRORS) for each in own)
                return self._origin_at(frame, source, is_guarded)
            if frame.f_code.co_name == "<module>":
                break
        if not self._callers:
            return Origin()
        return self._origin_at(self._callers[0], "", _survives(self._callers[0], _IMPORT_ERRORS))

    def _origin_at(self, frame: FrameType, source: str, is_guarded: bool) -> Origin:
        inner = self._stack[: self._stack.index(frame)]
        is_question = any(_module(each) in ("importlib.util", "pkgutil") for each in inner)
        through = tuple(each.f_code.co_name for each in inner)
        return Origin(source, _is_library(frame), _is_script(frame), is_question or is_guarded, through)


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


def _source(frame: FrameType) -> str:
    if frame.f_code.co_filename == "<string>" and _is_script(frame):
        arguments = iter(sys.orig_argv)
        if flag := next(filter(None, map(_COMMAND_FLAG.fullmatch, arguments)), None):
            return flag[1] or next(arguments, "")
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
