"""Importing any model of Pointcept imports `pointops` and `torch_cluster`, so both are supplied as empty.

A call into either raises `AttributeError`. To run a model that makes one, such as Point Transformer V1 or V2,
install the real package.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from driveops.compat._request import Request


def is_wanted(request: "Request") -> bool:
    """Only where Pointcept's own import would fail."""
    if request.is_installed or request.caller.partition(".")[0] != "pointcept":
        return False
    return not request.origin(request.package).is_optional
