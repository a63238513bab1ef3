"""The table of cpp/driveops/core/cuda/tuning.cuh, as a development build gives it."""

import csv
import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Setting:
    library: ctypes.CDLL
    row: int
    name: str
    default: int
    alternatives: tuple[int, ...]
    jobs: tuple[str, ...]

    @contextmanager
    def at(self, value: int) -> Iterator[None]:
        self._set(value)
        try:
            yield
        finally:
            self._set(self.default)

    def _set(self, value: int) -> None:
        self.library.set_tuned_cuda(ctypes.c_size_t(self.row), ctypes.c_int64(value))


def read_settings(library: ctypes.CDLL) -> list[Setting]:
    library.tuning_table_cuda.restype = ctypes.c_char_p
    rows = csv.reader(library.tuning_table_cuda().decode().splitlines())
    return [
        Setting(library, row, name, int(default), tuple(map(int, others.split())), tuple(jobs.split()))
        for row, (name, default, others, jobs) in enumerate(rows)
    ]
