"""Pytrees of tuples, lists and dicts. torch's functions for them are private."""

from collections.abc import Callable
from typing import Any


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        return leaves(list(tree.values()))
    return [leaf for branch in tree for leaf in leaves(branch)] if isinstance(tree, list | tuple) else [tree]


def map_leaves(kind: type, function: Callable[[Any], Any], tree: Any) -> Any:
    """Applies the function to the leaves of one type, and keeps the others."""
    if isinstance(tree, dict):
        return {key: map_leaves(kind, function, branch) for key, branch in tree.items()}
    if isinstance(tree, list | tuple):
        branches = [map_leaves(kind, function, branch) for branch in tree]
        return branches if isinstance(tree, list) else getattr(tree, "_make", tuple)(branches)
    return function(tree) if isinstance(tree, kind) else tree
