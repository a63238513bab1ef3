"""Shapely 1 let a loop run over a geometry's parts."""

import importlib
from types import ModuleType


def iterate_over_parts(_: ModuleType) -> None:
    """With a length or indices too, NumPy would unpack the geometries that Shapely 2 puts in arrays."""
    collection = importlib.import_module("shapely.geometry.base").BaseMultipartGeometry
    collection.__iter__ = lambda geometry: iter(geometry.geoms)
