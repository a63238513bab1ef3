"""Export to ONNX, and the library that runs driveops's own nodes in ONNX Runtime."""

from collections.abc import Callable as _Callable
from os import PathLike as _PathLike
from typing import Any as _Any

import torch as _torch

from driveops_onnxruntime import library_path

__all__ = ["export", "library_path", "translation_table"]


def export(
    model: "_torch.nn.Module | _torch.export.ExportedProgram",
    inputs: tuple[_Any, ...],
    path: str | _PathLike[str] | None = None,
    *,
    custom_nodes: bool = False,
    **options: _Any,
) -> "_torch.onnx.ONNXProgram":
    """`torch.onnx.export` for a model with driveops's operators. It needs `pip install "driveops[onnx]"`.

    Args:
        model: in evaluation mode.
        inputs: an example of its arguments.
        path: where to save the graph. The weights are in the same file, unless they exceed its 2 GB.
        custom_nodes: as in `translation_table`.
        options: those of `torch.onnx.export`, such as `dynamic_shapes` and `output_names`. Entries of a
            `custom_translation_table` go before ours.
    """
    table = translation_table(custom_nodes=custom_nodes) | (options.pop("custom_translation_table", 0) or {})
    has_external_data = options.pop("external_data", False)
    options = {"verbose": False, **options}
    program = _torch.onnx.export(model, inputs, dynamo=True, custom_translation_table=table, **options)
    assert program is not None
    from driveops.onnx._fusion import fuse_epilogues

    fuse_epilogues(program.model)
    if path is not None:
        program.save(path, external_data=has_external_data)
    return program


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
