"""`driveops check`: every operator against its float64 reference, on each device of this machine."""

from driveops.cli.check.command import add_arguments, run

__all__ = ["add_arguments", "run"]
