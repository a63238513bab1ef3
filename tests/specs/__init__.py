"""An operator joins the suite with a module of its name here that defines a Spec, or several."""

import importlib
import pkgutil

import pytest
from harness import Spec, tensor_names

_MODULES = [importlib.import_module(f"specs.{module.name}") for module in pkgutil.iter_modules(__path__)]
SPECS = [value for module in _MODULES for value in vars(module).values() if isinstance(value, Spec)]


def operators_where(condition):
    chosen = [spec for spec in SPECS if condition(spec)]
    return pytest.mark.parametrize("spec", chosen, ids=lambda spec: spec.id)


every_operator = operators_where(lambda spec: True)
differentiable_operators = operators_where(lambda spec: spec.variables)
operators_with_atomics = operators_where(lambda spec: spec.atomics)
operators_with_channels = operators_where(lambda spec: "channels" in spec.sizes)
operators_with_coordinates = operators_where(lambda spec: spec.coordinates)
operators_with_known_sizes = operators_where(lambda spec: not spec.sized_by_data)
operators_with_several_tensors = operators_where(lambda spec: len(tensor_names(spec.arguments())) > 1)
