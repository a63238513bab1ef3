"""When the empty `pointops` and `torch_cluster` answer an import."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from driveops.compat._request import Request


def is_wanted(request: "Request") -> bool:
    """Only where Pointcept's own import would fail."""
    if request.is_installed or request.caller.partition(".")[0] != "pointcept":
        return False
    return not request.origin(request.package).is_optional
