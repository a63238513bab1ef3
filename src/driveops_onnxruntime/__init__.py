"""Finds the library of driveops's nodes for ONNX Runtime. Unlike `driveops`, it does not import torch."""

import sys as _sys
from importlib.util import find_spec as _find_spec
from pathlib import Path as _Path

__all__ = ["library_path"]


def library_path() -> str:
    """The file for ONNX Runtime's `SessionOptions.register_custom_ops_library`.

    It needs neither torch nor Python, so it may be copied to another machine. Without torch, call this
    function as `driveops_onnxruntime.library_path()`, or run `python -m driveops_onnxruntime`.

    Raises:
        FileNotFoundError: if this installation was built without it.
    """
    name = "libdriveops_onnxruntime" + (".dll" if _sys.platform == "win32" else ".so")
    package = _find_spec("driveops")  # an editable installation keeps the libraries in a second folder
    for folder in (package and package.submodule_search_locations) or ():
        if (path := _Path(folder, "lib", name)).is_file():
            return str(path)
    raise FileNotFoundError(
        "driveops: this installation was built without the library for ONNX Runtime. Reinstall it from "
        "source, with a folder that has that runtime's headers: ONNXRUNTIME_ROOT=FOLDER "
        "DRIVEOPS_ONNXRUNTIME=ON pip install --no-cache-dir --force-reinstall --no-deps SOURCE"
    )
