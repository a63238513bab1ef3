"""Patches that let mmdetection3d 0.17 and its forks run unbuilt, beside later toolboxes than their own."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any, NoReturn

import torch

from driveops.compat._common.replacing import Function, wrap


def train_on_cuda(module: ModuleType) -> None:
    """Later toolboxes read `cfg.device`, which their own scripts set. Earlier ones always took CUDA."""
    wrap(
        module,
        **{name: _with_device for name in ("train_detector", "train_segmentor") if name in vars(module)},
    )


def _with_device(
    train: Function, model: Any, dataset: Any, cfg: Any, *arguments: Any, **keywords: Any
) -> Any:
    if "device" not in cfg:
        cfg.device = "cuda"
    return train(model, dataset, cfg, *arguments, **keywords)


@contextmanager
def import_without_the_decorator(package: ModuleType) -> Iterator[None]:
    """Not an `Extension`, since a compiled one must stay: it is loaded only to register its operator."""
    name = f"{package.__name__}.feature_decorator_ext"
    if name not in sys.modules and importlib.util.find_spec(name) is None:
        sys.modules[name] = vars(package)["feature_decorator_ext"] = ModuleType(name)
        _register_refusal()
    yield


@cache
def _register_refusal() -> torch.library.Library:
    """The operator lasts as long as the library."""
    library = torch.library.Library("feature_decorator_ext", "FRAGMENT")
    name = library.define(
        "feature_decorator_forward(Tensor features, Tensor coords, Tensor num_points, float vx, float vy, "
        "float x_offset, float y_offset, int normalize, int use_cluster, int use_center) -> Tensor"
    )
    library.impl(name, _refuse, "CompositeImplicitAutograd")
    return library


def _refuse(*arguments: Any) -> NoReturn:
    raise NotImplementedError(
        "feature_decorator is not provided by driveops.compat. Its kernel computes nothing, and only marks a "
        "node for an export. Without `export_onnx`, the radar encoder decorates its features in torch"
    )
