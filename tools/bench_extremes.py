"""Prints each operator's process time on one thread for usual input, and that of each extreme over it."""

import argparse
import time
import timeit

import torch

import driveops
from driveops_testing.arguments import Arguments, as_tuple, with_gradients
from driveops_testing.extremes import extremes_of
from driveops_testing.op_db import OPERATORS
from driveops_testing.opinfo import Extremes


def seconds(name: str, case: Extremes, changes: Arguments) -> float:
    """Of both passes, where there are two. The minimum of five."""
    arguments = with_gradients(case.usual | changes, case.variables)
    variables = [arguments[each] for each in case.variables]
    operator = getattr(driveops, name)
    upstream = torch.randn_like(as_tuple(operator(**arguments))[0]) if variables else None

    def passes() -> object:
        output = as_tuple(operator(**arguments))[0]
        return torch.autograd.grad(output, variables, upstream) if variables else output

    return min(timeit.repeat(passes, number=1, repeat=5, timer=time.process_time))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "operators", nargs="*", metavar="OPERATOR", default=list(OPERATORS), help="default: all"
    )
    parser.add_argument("--side", type=int, default=100, metavar="N", help="even; about N * N items each")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.operators:
        case = extremes_of(OPERATORS[name], options.side)
        usual = seconds(name, case, {})
        ratios = (f"{key} {seconds(name, case, each) / usual:.1f}x" for key, each in case.changes.items())
        print(f"{name}, {1000 * usual:.2f} ms: {'; '.join(ratios)}", flush=True)


if __name__ == "__main__":
    main()
