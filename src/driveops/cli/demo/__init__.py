"""`driveops demo`: the five core operators on one driving frame, checked and drawn."""

from driveops.cli.demo.command import add_arguments, run

__all__ = ["add_arguments", "run"]
