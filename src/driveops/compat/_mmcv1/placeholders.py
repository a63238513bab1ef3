"""Names that a plugin imports for the sake of another of its models. Any use of one raises."""

from typing import Any, NoReturn

from driveops.compat._mmcv1.record import IMPORTED_UP_FRONT


class _Placeholder:
    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        package = self._name.partition(".")[0]
        raise ImportError(f"this model or data set uses {self._name}, so it needs {package}. Install that")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self()


globals().update(
    (name, _Placeholder(f"{module}.{name}"))
    for modules in IMPORTED_UP_FRONT.values()
    for module, names in modules.items()
    for name in names.split()
)
