"""When the stand-ins for spconv and cumm answer an import."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from driveops.compat._request import Request


def is_wanted(request: "Request") -> bool:
    """For all but mmdetection3d's probe. If that finds spconv, its models leave mmcv's layers for others that
    store their weights differently, and compute differently if they are dilated."""
    is_mmdetection3d = request.caller.partition(".")[0] == "mmdet3d"
    return not (is_mmdetection3d and request.origin(request.package).is_optional)
