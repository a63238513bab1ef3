"""A build backend (PEP 517) that packs a source release's Python package as it is.

The releases' own setups need an old setuptools and Python, pin old packages, and may compile extensions.
pip runs this file in setuptools' place, so it imports only the standard library.
"""

import base64
import email
import hashlib
import sys
import zipfile
from pathlib import Path

__legacy__ = sys.modules[__name__]  # pip's name for the backend of a project with only a setup.py


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """The working directory is the unpacked release, whose package has the project's name."""
    release = email.message_from_bytes(Path("PKG-INFO").read_bytes())
    name, version = release["Name"], release["Version"]
    info = f"{name}-{version}.dist-info"
    files = {file.as_posix(): file.read_bytes() for file in sorted(Path(name).rglob("*")) if file.is_file()}
    files |= {f"{info}/{file}": file.read_bytes() for file in Path().glob("LICENSE*")}
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode()
    files[f"{info}/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: driveops\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = [f"{path},sha256={_digest(content)},{len(content)}\n" for path, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    wheel = f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(Path(wheel_directory, wheel), "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return wheel


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
