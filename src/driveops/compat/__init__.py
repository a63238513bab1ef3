"""Other libraries' names and conventions on top of driveops. Nothing changes until `install()` is called."""

from driveops.compat._install import install, report

__all__ = ["install", "report"]
