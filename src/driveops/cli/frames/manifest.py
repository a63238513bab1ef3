"""Typed access to `frame.json`, with errors that name the file and the key."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from driveops.cli.frames.text import printable


@dataclass(frozen=True)
class Entry:
    """A JSON value that knows where it came from."""

    file: Path
    key: str  # such as "cameras[0].cam2img"; empty for the whole document
    value: Any

    def error(self, cause: str) -> ValueError:
        return ValueError(printable(f"{self.file}: {self.key or 'the top level'} {cause}"))

    def content_error(self, cause: str) -> ValueError:
        """For a fault in the file that this value names."""
        return self.error(f"names {self.path()}, which {cause}")

    def __getitem__(self, name: str) -> "Entry":
        if not isinstance(self.value, dict):
            raise self._expected("an object")
        child = Entry(self.file, f"{self.key}.{name}" if self.key else name, self.value.get(name))
        if child.value is None:
            raise child.error("is missing")
        return child

    def optional_list(self, name: str) -> list["Entry"]:
        """The elements under `name`, which may be absent or null."""
        return [] if self.value.get(name) is None else self[name].elements()

    def flag(self, name: str) -> bool:
        """Whether there is a `name` that is true."""
        return self.value.get(name) is True

    def elements(self) -> list["Entry"]:
        if not isinstance(self.value, list):
            raise self._expected("a list")
        return [Entry(self.file, f"{self.key}[{index}]", value) for index, value in enumerate(self.value)]

    def text(self) -> str:
        """A string, or a class number as a string."""
        if not isinstance(self.value, str | int):
            raise self._expected("a string")
        return str(self.value)

    def integer(self, minimum: int) -> int:
        if not isinstance(self.value, int | float) or self.value % 1 != 0 or self.value < minimum:
            raise self._expected(f"an integer of at least {minimum}")
        return int(self.value)

    def numbers(self, *shapes: tuple[int, ...]) -> Tensor:
        """A float64 tensor of one of these shapes."""
        expectation = " or ".join(" x ".join(map(str, shape)) for shape in shapes) + " finite numbers"
        try:
            tensor = torch.tensor(self.value, dtype=torch.float64)
        except (TypeError, ValueError, OverflowError):
            raise self._expected(expectation) from None
        if tensor.shape not in shapes:
            raise self.error(f"must be {expectation}, got {' x '.join(map(str, tensor.shape)) or 1}")
        if not tensor.float().isfinite().all():
            raise self._expected(expectation)
        return tensor

    def path(self) -> Path:
        """An existing file, named relative to the frame's folder."""
        path = self.file.parent / self.text()
        if not path.is_file():
            raise self.error(f"names {path}, but there is no such file")
        return path

    def _expected(self, expectation: str) -> ValueError:
        return self.error(f"must be {expectation}, got {json.dumps(self.value, ensure_ascii=False):.120}")


def read_manifest(folder: str | Path) -> Entry:
    file = Path(folder) / "frame.json"
    if not file.is_file():
        raise ValueError(printable(f"{file}: no such file; a frame is a folder that holds a frame.json"))
    try:
        return Entry(file, "", json.loads(file.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise ValueError(printable(f"{file}: not valid JSON: {error}")) from None
