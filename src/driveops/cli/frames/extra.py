"""The packages that only the `demo` extra installs."""

from importlib.util import find_spec


def require_demo_extra(*modules: str) -> None:
    """Raise a ValueError that says what to install, unless all `modules` can be imported."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise ValueError(f'cannot import {", ".join(missing)}: pip install "driveops[demo]"')
