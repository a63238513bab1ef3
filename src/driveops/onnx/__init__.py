"""Export to ONNX, and the library that runs driveops's own nodes in ONNX Runtime."""

from collections.abc import Callable as _Callable
from typing import Any as _Any

from driveops_onnxruntime import library_path

__all__ = ["library_path", "translation_table"]


def translation_table(*, custom_nodes: bool = False) -> dict[_Callable[..., _Any], _Callable[..., _Any]]:
    """The `custom_translation_table` for `torch.onnx.export`. It needs `pip install "driveops[onnx]"`.

    Args:
        custom_nodes: if false, operators become standard ONNX operators, for any runtime. If true, each is
            one node of the domain `driveops`, for ONNX Runtime with `library_path()`: faster, and with more
            operators. Either way, the export of an operator or option that has no such form fails, and
            says why.
    """
    from driveops.onnx._table import build_table  # a machine that only runs graphs has no onnxscript

    return build_table(custom_nodes)
