"""Small inputs that between them reach every kernel. The first argument of each has the features, and any
that is given in float16 takes their dtype."""

from driveops.cli.check.cases import _boxes, _camera, _points, _sparse
from driveops.cli.check.cases._draw import Arguments

CASES = _camera.CASES | _boxes.CASES | _points.CASES | _sparse.CASES

__all__ = ["CASES", "Arguments"]
