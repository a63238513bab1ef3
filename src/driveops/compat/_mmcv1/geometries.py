"""Shapely 1 let a loop run over a geometry's parts, and its `STRtree.query` gave geometries, not indices."""

import ast
import importlib
import linecache
import sys
from functools import cache, wraps
from types import ModuleType
from typing import Any


def iterate_over_parts(_: ModuleType) -> None:
    """With a length or indices too, NumPy would unpack the geometries that Shapely 2 puts in arrays."""
    collection = importlib.import_module("shapely.geometry.base").BaseMultipartGeometry
    collection.__iter__ = lambda geometry: iter(geometry.geoms)


def query_geometries(module: ModuleType) -> None:
    original = module.STRtree.query

    @wraps(original)
    def query(tree: Any, *arguments: Any, **keywords: Any) -> Any:
        indices, caller = original(tree, *arguments, **keywords), sys._getframe(1)
        if caller.f_lineno in _lines_for_shapely_1(caller.f_code.co_filename):
            return list(tree.geometries[indices])
        return indices

    module.STRtree.query = query


@cache
def _lines_for_shapely_1(file: str) -> frozenset[int]:
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    except SyntaxError:  # the file is not the one that runs
        return frozenset()
    return frozenset(
        node.iter.lineno for node in nodes if isinstance(node, ast.For) and _wants_geometries(node)
    )


def _wants_geometries(loop: ast.For) -> bool:
    """`for found in tree.query(...)` that takes `id(found)`, which means nothing for an index."""
    match loop:
        case ast.For(target=ast.Name(id=found), iter=ast.Call(func=ast.Attribute(attr="query"))):
            body = [node for statement in loop.body for node in ast.walk(statement)]
            stored = {
                node.id for node in body if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            }
            calls = {ast.unparse(node) for node in body if isinstance(node, ast.Call)}
            return f"id({found})" in calls and found not in stored
    return False
