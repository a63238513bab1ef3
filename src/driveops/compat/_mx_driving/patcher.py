"""mx_driving's patcher.

`default_patcher.apply()` and `with default_patcher_builder.build():` install the ecosystem `mmcv`, act as
`transfer_to_npu`, and restore `np.bool`, `np.float` and `np.int`. Your own patches are applied with all their
arguments, and a missing target warns.

`msda`, `dc`, `mdc`, `spconv3d` and their classes each install all of `mmcv`, so disabling one only warns.
The patches for ResNet, indexing, matmul, optimizers, nuScenes and the pseudo sampler have no effect, nor has
`allow_internal_format`: the original code runs. `stream` and `ddp` do not repair mmcv 1.x's runtime.

`with_profiling`, `brake_at`, `skip_import`, `replace_import` and `inject_import` raise `NotImplementedError`,
which names an alternative. `with_imports`, `RegistryPatch`, the version and logging helpers, and the patches
for `torch_scatter`, transformers and diffusers are not provided.
"""

import functools
import importlib
import importlib.util
import pkgutil
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NoReturn

from driveops.compat import install
from driveops.compat._torch_npu.patches import import_torch_npu, transfer_cuda


class Patch:
    """Either `Patch(func)`, which calls `func(module, options)`, or a subclass that defines `patches`."""

    name = ""

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def __init__(
        self,
        func: Any = None,
        options: dict[str, Any] | None = None,
        priority: int = 0,
        patch_failure_warning: bool = True,
    ) -> None:
        self.func, self.options, self.priority = func, options or {}, priority
        self.patch_failure_warning = patch_failure_warning
        if func is not None:
            self.name = func.__name__

    @classmethod
    def patches(cls, options: dict[str, Any] | None = None) -> Iterable["AtomicPatch"]:
        return ()


class AtomicPatch:
    """Replaces the attribute at the dotted path `target`, and at its `aliases`."""

    def __init__(
        self,
        target: str,
        replacement: Any = None,
        *,
        aliases: Sequence[str] | None = None,
        precheck: Callable[[], bool] | None = None,
        runtime_check: Callable[..., bool] | None = None,
        target_wrapper: Callable[[Any], Any] | None = None,
        replacement_wrapper: Callable[[Any], Any] | None = None,
    ) -> None:
        if replacement is None and target_wrapper is None:
            raise ValueError(f"AtomicPatch: {target} needs a replacement or a target_wrapper, got neither")
        self.name, self._aliases, self._replacement = target, aliases or (), replacement
        self._precheck, self._runtime_check = precheck, runtime_check
        self._target_wrapper, self._replacement_wrapper = target_wrapper, replacement_wrapper

    def apply(self) -> None:
        if self._precheck and not self._precheck():
            return
        new = self._replacement
        if new is None and self._target_wrapper:
            new = self._target_wrapper(pkgutil.resolve_name(self.name))
        else:
            new = pkgutil.resolve_name(new) if isinstance(new, str) else new
            new = self._replacement_wrapper(new) if self._replacement_wrapper else new
        if self._runtime_check:
            new = _either(self._runtime_check, new, pkgutil.resolve_name(self.name))
        for path in self.name, *self._aliases:
            parent, _, attribute = path.rpartition(".")
            owner = pkgutil.resolve_name(parent)
            is_static = isinstance(vars(owner).get(attribute), staticmethod)
            setattr(owner, attribute, staticmethod(new) if is_static else new)


def _either(check: Callable[..., bool], new: Any, original: Any) -> Any:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (new if check(*args, **kwargs) else original)(*args, **kwargs)

    return call


class _BuiltIn(Patch):
    """Each has two names: a class for `Patcher.add`, and a function for `Patch(...)`."""

    function: ClassVar[Callable[..., None]]


def _built_in(name: str, function_name: str, action: Callable[[], None] = lambda: None) -> tuple[Any, Any]:
    def function(module: Any = None, options: Any = None) -> None:
        action()

    function.__name__ = function.__qualname__ = function_name
    members = {"name": function_name, "function": staticmethod(function), "__module__": __name__}
    return type(name, (_BuiltIn,), members), function


def _install_mmcv() -> None:
    install(only="mmcv")


def _restore_numpy_aliases() -> None:
    if importlib.util.find_spec("numpy"):
        for kind in bool, float, int:
            vars(importlib.import_module("numpy")).setdefault(kind.__name__, kind)


NumpyCompat, numpy_type = _built_in("NumpyCompat", "numpy_type", _restore_numpy_aliases)

MultiScaleDeformableAttention, msda = _built_in("MultiScaleDeformableAttention", "msda", _install_mmcv)
DeformConv, dc = _built_in("DeformConv", "dc", _install_mmcv)
ModulatedDeformConv, mdc = _built_in("ModulatedDeformConv", "mdc", _install_mmcv)
SparseConv3D, spconv3d = _built_in("SparseConv3D", "spconv3d", _install_mmcv)
MSDA = MultiScaleDeformableAttention
_OPERATORS = {"msda", "dc", "mdc", "spconv3d"}

# These adapt working code to Ascend, so that code is left as it is.
BatchMatmul, batch_matmul = _built_in("BatchMatmul", "batch_matmul")
DDP, ddp = _built_in("DDP", "ddp")
NuScenesDataset, nuscenes_dataset = _built_in("NuScenesDataset", "nuscenes_dataset")
NuScenesMetric, nuscenes_metric = _built_in("NuScenesMetric", "nuscenes_metric")
OptimizerHooks, optimizer_hooks = _built_in("OptimizerHooks", "optimizer_hooks")
OptimizerWrapper, optimizer_wrapper = _built_in("OptimizerWrapper", "optimizer_wrapper")
PseudoSampler, pseudo_sampler = _built_in("PseudoSampler", "pseudo_sampler")
ResNetAddRelu, resnet_add_relu = _built_in("ResNetAddRelu", "resnet_add_relu")
ResNetFP16, resnet_fp16 = _built_in("ResNetFP16", "resnet_fp16")
ResNetMaxPool, resnet_maxpool = _built_in("ResNetMaxPool", "resnet_maxpool")
Stream, stream = _built_in("Stream", "stream")
TensorIndex, index = _built_in("TensorIndex", "index")


def _refused(name: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"mx_driving's {name} is not provided by driveops.compat: {advice}")

    return refuse


class Patcher:
    """Both of the original's interfaces: `add` and `apply`, and `add_module_patch` and `build`."""

    def __init__(self) -> None:
        self._pending: list[tuple[Any, str | None]] = []  # each with the module that its function takes
        self._disabled: set[str] = set()
        self.is_applied = False

    def add(self, *patches: Any) -> "Patcher":
        for patch in patches:
            kind = patch if isinstance(patch, type) else type(patch)
            if not issubclass(kind, Patch | AtomicPatch) or getattr(patch, "func", None):
                raise TypeError(f"Patcher.add: expected a Patch subclass or an AtomicPatch, got {patch!r}")
        self._pending += [(patch, None) for patch in patches]
        return self

    def add_module_patch(self, module_name: str, *patches: Patch) -> "Patcher":
        for patch in patches:
            if not callable(getattr(patch, "func", None)):
                raise TypeError(f"add_module_patch: expected Patch(function), got {patch!r}")
        self._pending += [(patch, module_name) for patch in patches]
        return self

    def disable(self, *patches: Any) -> "Patcher":
        names = {patch if isinstance(patch, str) else patch.name for patch in patches}
        if operators := ", ".join(sorted(names & _OPERATORS)):
            warnings.warn(f"{operators} cannot be disabled: driveops provides all of mmcv's", stacklevel=2)
        self._disabled |= names
        return self

    disable_patches = disable

    def allow_internal_format(self) -> "Patcher":
        return self

    disallow_internal_format = allow_internal_format

    def build(self, allow_internal_format: bool = False) -> "Patcher":
        return self

    def apply(self, allow_internal_format: bool = False) -> "Patcher":
        import_torch_npu()
        transfer_cuda()
        pending, self._pending = self._pending, []
        for patch, module in sorted(pending, key=lambda entry: getattr(entry[0], "priority", 0)):
            if patch.name not in self._disabled:
                _apply(patch, module)
        self.is_applied = True
        return self

    def __enter__(self) -> "Patcher":
        return self.apply()

    def __exit__(self, *_error: object) -> None:
        """The patches stay, as in the original."""

    with_profiling = _refused("with_profiling", "use torch.profiler")
    brake_at = _refused("brake_at", "limit the steps in the training configuration")
    skip_import = _refused("skip_import", "put an empty module in sys.modules")
    replace_import = _refused("replace_import", "put the replacement in sys.modules")
    inject_import = _refused("inject_import", "set the attribute on the importing package")


def _apply(patch: Any, module: str | None) -> None:
    """A missing target is only a warning, as in the original, whose users list patches for several models."""
    try:
        if isinstance(patch, AtomicPatch):
            patch.apply()
        elif module is not None:
            is_built_in = getattr(patch.func, "__module__", None) == __name__
            patch.func(None if is_built_in else importlib.import_module(module), patch.options)
        elif isinstance(patch, _BuiltIn) or _BuiltIn in getattr(patch, "__mro__", ()):
            patch.function()
        else:
            for part in patch.patches(getattr(patch, "options", None)):
                _apply(part, None)
    except (AttributeError, ImportError) as error:
        if getattr(patch, "patch_failure_warning", True):
            warnings.warn(f"The patch {patch.name} was not applied: {error}", stacklevel=3)


PatcherBuilder = Patcher
_DEFAULTS = MSDA, DeformConv, ModulatedDeformConv, SparseConv3D, NumpyCompat
default_patcher = Patcher().add(*_DEFAULTS)
default_patcher_builder = Patcher().add(*_DEFAULTS)


def patch_mmcv_version(expected_version: str) -> None:
    """Imports mmdet and mmdet3d, where they are installed, while mmcv reports that version."""
    _install_mmcv()
    if not importlib.util.find_spec("mmcv"):
        return
    mmcv = vars(importlib.import_module("mmcv"))
    actual, mmcv["__version__"] = mmcv["__version__"], expected_version
    try:
        for package in filter(importlib.util.find_spec, ("mmdet", "mmdet3d")):
            importlib.import_module(package)
    finally:
        mmcv["__version__"] = actual


ensure_mmcv_version = patch_mmcv_version
