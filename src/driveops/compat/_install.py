import sys

from driveops.compat._importer import TableImporter
from driveops.compat._tables import AFTER_IMPORT, EXPORTS

_IMPORTER = TableImporter(EXPORTS, AFTER_IMPORT)


def install() -> None:
    """Makes `import mx_driving` and `import torch_npu` work, with driveops' operators behind their names.

    It imports neither, and calling it again does nothing. Where the real package of either name is
    importable or already imported, that package is used as it is.
    """
    if _IMPORTER not in sys.meta_path:
        # Last, so that Python asks here only for what it found nowhere else.
        sys.meta_path.append(_IMPORTER)
