import atexit
import multiprocessing
import os
import sys
from pathlib import Path

from driveops.compat._importer import TableImporter
from driveops.compat._mmcv import table as mmcv
from driveops.compat._mx_driving import table as mx_driving
from driveops.compat._notices import is_first_rank, join_job
from driveops.compat._probes import PACKAGES as _STAND_IN_PACKAGES
from driveops.compat._takeover import Takeover
from driveops.compat._torch_npu import table as torch_npu
from driveops.compat._vendored import table as vendored

# The tables hold only strings, so that `install()` imports no implementation.
_EXTENSIONS = {**mmcv.EXTENSIONS, **vendored.EXTENSIONS}
_STAND_INS = TableImporter({**mx_driving.EXPORTS, **torch_npu.EXPORTS}, torch_npu.AFTER_IMPORT)


def _wrapped_by(module: str) -> str:
    package = module.rpartition(".")[0]
    if not package or package.startswith("mmengine"):  # mends of versions and checkpoints
        return ""
    return f"{package}.voxel_layer" if package.endswith("bevfusion.ops.voxel") else "mmcv._ext"


_TAKEOVER = Takeover(_EXTENSIONS, mmcv.PATCHES, vendored.EXTENSIONS, _wrapped_by)


def install() -> None:
    """Puts driveops' operators behind mmcv's, those of model repositories, and mx_driving's.

    It imports none of them, and calling it again does nothing. Python processes that this one starts get the
    same, through `PYTHONPATH`. A real `mx_driving` or `torch_npu` is used as it is. So is a compiled module
    that serves a GPU which our kernels do not; one that is set aside is named on standard error.
    """
    if _TAKEOVER in sys.meta_path:
        return
    sys.meta_path.insert(0, _TAKEOVER)
    sys.meta_path.append(_STAND_INS)  # last, so that Python asks there only for what it found nowhere else
    reach_child_processes()
    _TAKEOVER.catch_up()
    if "DRIVEOPS_COMPAT_REPORT" in os.environ:
        atexit.register(_print_report)


def report() -> dict[str, str]:
    """What `install()` has changed or left in place so far in this process, by the name of the module."""
    stand_ins = [
        name
        for name in _STAND_IN_PACKAGES
        if getattr(sys.modules.get(name), "__loader__", None) is _STAND_INS
    ]
    return dict.fromkeys(stand_ins, "Stands in for the whole package.") | _TAKEOVER.changes


def reach_child_processes() -> None:
    startup = str(Path(__file__).with_name("_startup"))
    path = os.environ.get("PYTHONPATH")
    folders = path.split(os.pathsep) if path else []  # an empty entry would mean "."
    others = [folder for folder in folders if folder != startup]
    names = {name.rpartition(".")[2] for name in (*_EXTENSIONS, *_STAND_IN_PACKAGES) if name != "mmcv._ext"}
    names |= {name.partition(".")[0] for name in mmcv.PATCHES}
    os.environ["PYTHONPATH"] = os.pathsep.join([startup, *others])
    os.environ["DRIVEOPS_COMPAT_TRIGGERS"] = " ".join(sorted(names))
    join_job()


def _print_report() -> None:
    if multiprocessing.parent_process() is not None or not is_first_rank():
        return
    for name, change in report().items():
        print(f"driveops: {name}: {change}", file=sys.stderr)
