"""`driveops bench`: the operators on real models' workloads, beside their peers and the hardware's floor."""

from driveops.cli.bench.command import add_arguments, run

__all__ = ["add_arguments", "run"]
