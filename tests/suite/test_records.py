"""Every exported operator has a reference and a record, and a short record is enough."""

import inspect

import pytest
import torch
from ops import RECORDS_WITH_DEFAULTS, on_operators

import driveops
from driveops_testing.bench.floor import Ceilings
from driveops_testing.bench.jobs import build_workload
from driveops_testing.bench.measure import measure
from driveops_testing.bench.meters import CpuMeter
from driveops_testing.check.compare import record_errors
from driveops_testing.op_db import OPERATORS

pytestmark = pytest.mark.cpu

# Written in Python, on top of torch and other operators.
COMPOSITES = {"pack_feature_maps", "project_points", "roi_point_pool_3d"}
EXPORTED = {name for name in driveops.__all__ if inspect.isfunction(getattr(driveops, name))} - COMPOSITES


def test_every_operator_has_a_reference():
    for name in sorted(EXPORTED - set(driveops.reference.__all__)):
        pytest.fail(
            f"write src/driveops/reference/_{name}.py with a function {name} in plain torch, "
            f"which takes the arguments of driveops.{name}"
        )


def test_every_operator_has_a_record():
    for name in sorted(EXPORTED - set(OPERATORS)):
        pytest.fail(
            f'write src/driveops_testing/operators/{name}.py with OP = OpInfo("{name}", ...). '
            "opinfo.py explains the fields, and operators/bev_pool.py is an example"
        )


def test_every_record_and_reference_is_of_an_exported_operator():
    for name in sorted({*OPERATORS, *driveops.reference.__all__} - EXPORTED):
        pytest.fail(
            f"import {name} in src/driveops/__init__.py and list it in __all__ there, "
            "or start its name with an underscore if it is a reference's helper"
        )


@on_operators(OPERATORS.values())
def test_an_operator_has_a_compiled_kernel(op):
    assert torch._C._dispatch_has_kernel_for_dispatch_key(f"driveops::{op.name}", "CPU"), (
        f"register {op.name} in cpp/bindings/torch/{op.name}.cpp, and run `make build`"
    )


@on_operators(OPERATORS.values())
def test_a_reference_has_the_operators_parameters(op):
    ours, theirs = (
        [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]
        for function in (getattr(driveops, op.name), getattr(driveops.reference, op.name))
    )
    assert ours == theirs


@on_operators(RECORDS_WITH_DEFAULTS[:2])
def test_the_default_check_cases_pass_and_notice_a_fault(op, monkeypatch):
    assert max(record_errors(op, torch.device("cpu"))) <= 1
    right = getattr(driveops, op.name)
    monkeypatch.setattr(driveops, op.name, lambda **arguments: right(**arguments) * 1.1)
    assert min(record_errors(op, torch.device("cpu"))) > 1


@on_operators(RECORDS_WITH_DEFAULTS)
def test_the_default_benchmark_times_the_sample_inputs_beside_the_reference(op, monkeypatch):
    monkeypatch.setitem(OPERATORS, op.name, op)
    monkeypatch.setattr(CpuMeter, "_CALLS_PER_TURN", 1)
    small, model = (build_workload(op.name, variant, [], None) for variant in ("small", "model"))
    assert model.inputs[0].shape == next(iter(op.arguments(**op.large_sizes).values())).shape
    rows = measure(small, {"torch": small.composition}, CpuMeter(), Ceilings(1e9, 1e10), rounds=1)
    assert [row.passes for row in rows] == ["forward", "both"][: 1 + bool(op.variables)]
