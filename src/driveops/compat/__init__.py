"""Other libraries' names and conventions on top of driveops. Nothing changes until `install()` is called."""

from driveops.compat._install import install

__all__ = ["install"]
