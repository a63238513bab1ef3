"""When a placeholder answers an import."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from driveops.compat._request import Request


def is_for_a_plugin(request: "Request") -> bool:
    """Only where the import of a whole plugin would fail. An installed package is still tried first."""
    return "mmdet3d_plugin" in request.caller.split(".") and not request.origin(request.package).is_optional


def is_missing_for_a_plugin(request: "Request") -> bool:
    return not request.is_installed and is_for_a_plugin(request)
