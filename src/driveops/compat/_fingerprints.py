"""Tells the versions of a library's function apart by its syntax tree, whatever its comments and layout."""

import ast
import hashlib
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

# Their functions mean the same in every version, and models' forks do not carry copies of them.
FRAMEWORKS = {"driveops", "mmengine", "numba", "numpy", "scipy", "torch", *sys.stdlib_module_names}
_CONSTANTS = bool, int, float, str


class Fingerprint(NamedTuple):
    name: str  # such as "CenterHead.get_targets"
    digest: str  # empty where there is no source to read


class _Definition(NamedTuple):
    name: str
    digest: str
    reads: tuple[tuple[str, ...], ...]  # the dotted names in it, such as ("box_utils", "limit_period")


def fingerprints(callables: Iterable[Any]) -> dict[Any, Fingerprint]:
    """Of these, of their decorators, and of all functions that they reach through their modules' globals."""
    found: dict[Any, Fingerprint] = {}
    pending = list(map(_function_of, callables))
    asked, seen = set(map(id, pending)), set()
    while pending:
        if id(function := pending.pop()) in seen:
            continue
        seen.add(id(function))
        if inner := getattr(function, "__wrapped__", None):
            pending.append(inner)
        if _is_the_librarys(function):
            name, digest, reads = _definition(function.__code__, id(function.__code__))
            values = [(read, _looked_up(read, function.__globals__)) for read in reads]
            called = [
                (read, value) for read, value in values if callable(value) and not isinstance(value, type)
            ]
            pending += [_function_of(value) for _, value in called]
            unwrapped = ((read, inspect.unwrap(value)) for read, value in called)
            helpers = [(read, value.__name__) for read, value in unwrapped if _is_the_librarys(value)]
            constants = [(read, value) for read, value in values if _is_constant(value)]
            found[function] = Fingerprint(name, digest and _digest((digest, helpers, constants)))
        elif not inner and (id(function) in asked or not inspect.isroutine(function)):
            # A `partial`, a callable object, or a framework's function in the place of the library's.
            found[id(function)] = Fingerprint(getattr(function, "__name__", type(function).__name__), "")
    return found


def package_of(names: dict[str, Any]) -> str:
    """The top-level package of the module with these globals."""
    return str(names.get("__name__")).partition(".")[0]


def nested(code: CodeType) -> Iterator[CodeType]:
    """It, and the code of all that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _function_of(member: Any) -> Any:
    """That behind a bound method or a property."""
    return member.fget if isinstance(member, property) else getattr(member, "__func__", member)


def _is_the_librarys(value: Any) -> bool:
    return isinstance(value, FunctionType) and package_of(value.__globals__) not in FRAMEWORKS


def _is_constant(value: Any) -> bool:
    return all(map(_is_constant, value)) if type(value) in (tuple, list) else type(value) in _CONSTANTS


def _looked_up(read: tuple[str, ...], names: dict[str, Any]) -> Any:
    """What a dotted name stands for, up to its first part that is not a module. None inside a framework."""
    value = names.get(read[0])
    for attribute in read[1:]:
        if isinstance(value, ModuleType):
            value = None if package_of(vars(value)) in FRAMEWORKS else vars(value).get(attribute)
    return value


@cache
def _definition(code: CodeType, identity: int) -> _Definition:
    """`identity` is for the cache: code compares equal even if its defaults or decorators differ."""
    linecache.checkcache(code.co_filename)  # the module may have been edited and reloaded
    tree, compiled = _parsed("".join(linecache.getlines(code.co_filename)))
    is_current = _instructions(code) in map(_instructions, nested(compiled))  # or edited since its import
    for name, node in _functions(tree) if is_current else ():
        first_line = (node.decorator_list[0] if node.decorator_list else node).lineno
        if (node.name, first_line) == (code.co_name, code.co_firstlineno):
            reads = {read for part in node.body for read in map(_dotted, ast.walk(part)) if read}
            return _Definition(name, _digest(_plain(node)), tuple(sorted(reads)))
    return _Definition(code.co_name, "", ())


@lru_cache(maxsize=4)
def _parsed(source: str) -> tuple[ast.Module, CodeType]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the import has given them
            return ast.parse(source), compile(source, "<source>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):  # a notebook's cell, or a file that has changed
        return _parsed("")


def _instructions(code: CodeType) -> tuple[Any, ...]:
    constants = [_instructions(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return code.co_name, code.co_firstlineno, code.co_code, code.co_names, constants


def _functions(parent: ast.AST, prefix: str = "") -> Iterator[tuple[str, ast.FunctionDef]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node
        is_scope = isinstance(node, ast.FunctionDef | ast.ClassDef)
        yield from _functions(node, f"{prefix}{vars(node)['name']}." if is_scope else prefix)


def _dotted(node: ast.AST) -> tuple[str, ...]:
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return *owner, node.attr
    return (node.id,) if isinstance(node, ast.Name) else ()


def _plain(node: Any) -> Any:
    """The tree without docstrings and annotations. Unlike `ast.dump`, it is the same on every Python."""
    if isinstance(node, list):
        return [_plain(each) for each in node if not _has_no_effect(each)]
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.JoinedStr):  # to which Python 3.12.1 adds empty parts
        node = ast.JoinedStr([part for part in node.values if getattr(part, "value", None) != ""])
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in ("annotation", "returns")]
    return type(node).__name__, [(name, _plain(value)) for name, value in fields if value not in (None, [])]


def _has_no_effect(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
