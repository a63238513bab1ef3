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
        model: the graph is that of its evaluation mode, whichever it is in.
        inputs: an example of its arguments.
        path: where to save the graph. The weights are in the same file, unless they exceed its 2 GB.
        custom_nodes: as in `translation_table`.
        options: those of `torch.onnx.export`, such as `dynamic_shapes` and `output_names`. Entries of a
            `custom_translation_table` go before ours.
    """
    table = translation_table(custom_nodes=custom_nodes) | (options.pop("custom_translation_table", 0) or {})
    storage = {
        "external_data": options.pop("external_data", False),
        "include_initializers": options.pop("export_params", True),
        "keep_initializers_as_inputs": options.pop("keep_initializers_as_inputs", False),
    }
    if not options.pop("dynamo", True):
        raise ValueError("export: dynamo must be True, since the older exporter takes no translation table")
    optimizes = options.pop("optimize", True)
    options = {"verbose": False, "optimize": False, **options}
    # Not `eval()`, which the module of an exported program refuses.
    modules = model.modules() if isinstance(model, _torch.nn.Module) else ()
    training = [module for module in modules if module.training]
    try:
        for module in training:
            module.training = False
        program = _torch.onnx.export(model, inputs, dynamo=True, custom_translation_table=table, **options)
    except _torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        if cause is not error:  # torch buries it among its own wrappers
            error.args = (f"{error}\n\nThe cause: {type(cause).__name__}: {cause}",)
        raise
    finally:
        for module in training:
            module.training = True
    assert program is not None
    from driveops.onnx._constants import fold_marked
    from driveops.onnx._fusion import fuse_epilogues

    if optimizes:
        program.optimize()
    fold_marked(program.model)
    fuse_epilogues(program.model)
    if path is not None:
        program.save(path, **storage)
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
