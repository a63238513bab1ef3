"""A library's version, from source files that are read and not run."""

import re
from pathlib import Path


def source_version(package: Path) -> str | None:
    """That in the `version.py` of this folder, or else in the `setup.py` beside it."""
    for file in package / "version.py", package.parent / "setup.py":
        text = file.read_text("utf-8", "replace") if file.is_file() else ""
        if version := re.search(r"""\b(?:__version__|version)\s*=\s*["'](\d+\.\d[\w.]*)""", text):
            return version[1]
    return None
