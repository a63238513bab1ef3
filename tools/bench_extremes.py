"""Prints each operator's process time on one thread for usual input, and that of each extreme over it."""

import argparse
import sys
import time
import timeit
from pathlib import Path

import torch

import driveops

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from extreme_inputs import Arguments, Case, cases


def seconds(case: Case, changes: Arguments) -> float:
    """Of both passes, where there are two. The least of five."""
    arguments = case.usual | changes
    arguments |= {name: arguments[name].detach().requires_grad_() for name in case.variables}
    variables = [arguments[name] for name in case.variables]
    operator = getattr(driveops, case.operator)
    upstream = torch.randn_like(operator(**arguments)) if variables else None

    def passes() -> object:
        output = operator(**arguments)
        return torch.autograd.grad(output, variables, upstream) if variables else output

    return min(timeit.repeat(passes, number=1, repeat=5, timer=time.process_time))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", help="default: all")
    parser.add_argument("--side", type=int, default=100, metavar="N", help="even; about N * N items each")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for case in cases(options.side):
        if options.operators and case.operator not in options.operators:
            continue
        usual = seconds(case, {})
        ratios = (f"{name} {seconds(case, changes) / usual:.1f}x" for name, changes in case.extremes.items())
        print(f"{case.operator}, {1000 * usual:.2f} ms: {'; '.join(ratios)}", flush=True)


if __name__ == "__main__":
    main()
