"""Lets a nuScenes data set reach the loader's workers, which are spawned after mmcv's `init_dist`."""

from collections.abc import Iterable
from multiprocessing.reduction import ForkingPickler
from operator import methodcaller
from types import ModuleType
from typing import Any


def send_dictionary_keys(_: ModuleType) -> None:
    """By type, since repositories have copies of the devkit's classes. `pickle` itself stays as it is."""
    ForkingPickler.register(type({}.keys()), _reduce_keys)


def _reduce_keys(keys: Iterable[Any]) -> tuple[Any, ...]:
    return methodcaller("keys"), (dict.fromkeys(keys),)
