"""An operator joins the suite with a module here that defines SPEC."""

import importlib
import pkgutil

import pytest

SPECS = [importlib.import_module(f"specs.{module.name}").SPEC for module in pkgutil.iter_modules(__path__)]


def _over(specs):
    return pytest.mark.parametrize("spec", specs, ids=lambda spec: spec.name)


every_operator = _over(SPECS)
differentiable_operators = _over([spec for spec in SPECS if spec.variables])
operators_with_coordinates = _over([spec for spec in SPECS if spec.coordinates])
