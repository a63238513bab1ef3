"""Small inputs that between them reach every kernel. The first argument of each has the features."""

from driveops.cli.check.cases import _boxes, _camera, _points
from driveops.cli.check.cases._draw import Arguments

CASES = _camera.CASES | _boxes.CASES | _points.CASES

__all__ = ["CASES", "Arguments"]
