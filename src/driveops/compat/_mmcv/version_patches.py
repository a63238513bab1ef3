"""The patch of the libraries that check mmcv's version."""

import sys
from contextlib import AbstractContextManager
from types import ModuleType

from driveops.compat._common.replacing import meanwhile


def accept_mmcv_2_2(package: ModuleType) -> AbstractContextManager[None]:
    return meanwhile(sys.modules["mmcv"], "__version__", "2.1.0")
