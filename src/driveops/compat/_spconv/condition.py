"""When the stand-ins for spconv and cumm answer an import."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from driveops.compat._request import Request

_IMPORTS_MMCVS_LAYERS = re.compile(r"mmcv\.ops[\w.]* import (\([^)]*|.*)(Sparse|SubM)|mmcv.*ops as spconv")


def is_wanted(request: "Request") -> bool:
    """For all but the probes of mmdetection3d, and of code that falls back on `mmcv.ops`. If those find
    spconv, their models leave mmcv's layers for others that store their weights differently, and compute
    differently if they are dilated."""
    origin = request.origin(request.package)
    is_mmdetection3d = request.caller.partition(".")[0] == "mmdet3d"
    return not (origin.is_optional and (is_mmdetection3d or _IMPORTS_MMCVS_LAYERS.search(origin.source)))
