"""The options of `driveops check`, and its table."""

import argparse

import torch

from driveops._native import select_isa
from driveops.cli.devices import DEVICE_TYPES, device_without_kernels, gpu_names, require
from driveops_testing.check.compare import errors
from driveops_testing.op_db import OPERATORS

_ROW = "{:<38}{:<8}{:>6} {:>8}  {}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", help="default: all")
    parser.add_argument("--device", choices=DEVICE_TYPES, help="only devices of this type; default: all")


def run(options: argparse.Namespace) -> int:
    if options.device:
        require(options.device)
    if unknown := [name for name in options.operators if name not in OPERATORS]:
        raise ValueError(f"OPERATOR must be one of {', '.join(OPERATORS)}, got {unknown[0]}")
    gpus = {torch.device("cuda", index): name for index, name in enumerate(gpu_names())}
    if other := device_without_kernels():
        gpus = {torch.device(other.type, 0): "through the CPU kernels"}
    names = {torch.device("cpu"): select_isa()} | gpus
    devices = [device for device in names if options.device in (None, device.type)]
    print(_ROW.format("operator", "device", "cases", "error", "result"))
    passed = [_report(operator, device) for device in devices for operator in options.operators or OPERATORS]
    print("\nThe error is the largest difference from the float64 reference, as a share of what is allowed.")
    print("; ".join(f"{device}: {names[device]}" for device in devices))
    return 0 if all(passed) else 1


def _report(operator: str, device: torch.device) -> bool:
    try:
        shares = list(errors(operator, device))
    except (RuntimeError, AssertionError) as error:  # the second from a torch without CUDA
        print(_ROW.format(operator, str(device), "-", "-", f"FAILED: {error}"), flush=True)
        return False
    passed = max(shares) <= 1
    print(
        _ROW.format(operator, str(device), len(shares), f"{max(shares):.2g}", "ok" if passed else "FAILED"),
        flush=True,
    )
    return passed
