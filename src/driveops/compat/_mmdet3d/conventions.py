"""Which convention a package means by a compiled module's name, read from the sources that it carries.

Forks have changed what the kernels compute and kept every name and argument, so no call shows it.
"""

import inspect
import os
import re
import sys
from functools import cache
from pathlib import Path

from driveops.compat._notices import say_once

VOXEL_ORDER = "DRIVEOPS_COMPAT_VOXEL_ORDER"  # "xyz" or "zyx", which then holds for every package

_ORDERS_IN_A_KERNEL = {
    "xyz": r"coors_offset\[0\]=c_x;|coor\[j\]=c;",
    "zyx": r"coors_offset\[0\]=c_z;|coor\[ndim_minus_1-j\]=c;",
}
_ORDERS_IN_THE_WRAPPER = {
    "xyz": r"pcd_shape=\[\*input_feat_shape,1\](?!\[)",
    "zyx": r"pcd_shape=\[\*input_feat_shape,1\]\[::-1\]",
}
# The first of these files that exists decides. Checkpoints were trained with the CUDA kernel.
_WITNESSES = {
    "src/voxelization_cuda.cu": _ORDERS_IN_A_KERNEL,
    "src/voxelization_cpu.cpp": _ORDERS_IN_A_KERNEL,
    "voxelize.py": _ORDERS_IN_THE_WRAPPER,
}


def has_x_first(operator: str) -> bool:
    """Whether the calling package's cells are x, y, z, and not z, y, x."""
    if stated := os.environ.get(VOXEL_ORDER):
        if stated not in _ORDERS_IN_A_KERNEL:
            raise ValueError(f"{operator}: {VOXEL_ORDER} must be xyz or zyx, got {stated!r}")
        return stated == "xyz"
    folders = _folders_of("ops.voxel.voxel_layer")
    orders = set(map(_voxel_order, folders))
    if orders not in ({"xyz"}, {"zyx"}):
        raise ValueError(
            f"{operator}: the sources in {[str(folder) for folder in folders]} do not tell whether cells are "
            f"z, y, x, as in mmdetection3d 0.17, or x, y, z, as in MIT's BEVFusion. Set {VOXEL_ORDER} to zyx "
            "or xyz"
        )
    return orders == {"xyz"}


def require_early_boxes(operator: str, extension: str) -> None:
    """mmdetection3d 1.0.0rc0 has the same modules, with the angle in the other sense."""
    for folder in _folders_of(extension):
        if _has_later_boxes(folder.parent):
            raise ValueError(
                f"{operator}: driveops has it for the boxes of mmdetection3d 0.x, but {folder.parent} has "
                "those of 1.0. From 1.0.0rc1 on, mmdetection3d needs no compiled module of its own"
            )


@cache
def _voxel_order(folder: Path) -> str | None:
    witness = next((name for name in _WITNESSES if (folder / name).is_file()), None)
    if witness is None:
        return None
    code = _code_of(folder / witness)
    orders = [order for order, pattern in _WITNESSES[witness].items() if re.search(pattern, code)]
    if len(orders) != 1:
        return None
    if witness.endswith(".py"):
        say_once(
            f"{folder} has no kernel's source. Its cells are taken as {', '.join(orders[0])}, like the "
            f"`pcd_shape` in {witness}. {VOXEL_ORDER} overrules that."
        )
    return orders[0]


@cache
def _has_later_boxes(operators: Path) -> bool:
    wrapper = operators / "roiaware_pool3d/points_in_boxes.py"
    return wrapper.is_file() and "roiaware_pool3d_ext.points_in_boxes_part(" in _code_of(wrapper)


def _code_of(path: Path) -> str:
    """Without comments, where a fork may keep the line that it replaced, and without white space."""
    comment = r"#[^\n]*" if path.suffix == ".py" else r"(?s)//[^\n]*|/\*.*?\*/"
    return re.sub(r"\s", "", re.sub(comment, "", path.read_text(encoding="utf-8", errors="replace")))


def _folders_of(extension: str) -> list[Path]:
    """Where the module of that name would lie: beside the caller, or else in all packages that have one."""
    beside = f"{_calling_package()}.{extension.rpartition('.')[2]}"
    candidates = [beside] if beside in sys.modules else list(sys.modules)
    names = (name for name in candidates if name == extension or name.endswith(f".{extension}"))
    packages = (sys.modules.get(name.rpartition(".")[0]) for name in names)
    return [Path(folder) for package in packages for folder in getattr(package, "__path__", ())]


def _calling_package() -> str | None:
    frame = inspect.currentframe()
    while frame and str(frame.f_globals.get("__name__")).startswith("driveops."):
        frame = frame.f_back
    return frame.f_globals.get("__package__") if frame else None
